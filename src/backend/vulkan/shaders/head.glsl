// What the head's shaders share. In each, a workgroup takes one row of the chunk.
#include "rules.glsl"

ARGUMENTS(HeadArguments);
CONSTANT_ARRAY(TileSummaries, TileSummary, 16);

const float kCertainProbability = 1 - 1.0 / 1024;
/// `factors` are scaled up, so that small probabilities stay normal in half precision.
const float kFactorScale = 16384;

int row;
Segment segment;
int index;  // Of the row in its canvas.
CanvasRows canvas;

/// It is false for a padding row.
bool locate_row() {
  row = int(gl_WorkGroupID.x);
  const int segment_index = Rows(args.rows).at[row].segment;
  if (segment_index == kPadding) return false;
  segment = Segments(args.segments).at[segment_index];
  index = args.first_row + row - segment.first_row;
  canvas = rows_of(args.slots, args.slot_length, segment.slot);
  return true;
}

int tile_count() { return args.vocabulary / kSummaryTokens; }
int place_in_slots() { return segment.slot * args.slot_length + index; }
TileSummary summary_of(int tile) { return TileSummaries(args.summaries).at[row * tile_count() + tile]; }
vec4 embedding_of(int token, int four) { return from_bf16(ConstantWordPairs(row_at(args.table, token, 2 * args.hidden)).at[four]); }

/// The logits are not stored. Each quad of the workgroup computes one of a tile's again.
float recomputed_logit(int tile) {
  ConstantChunks embedding = ConstantChunks(row_at(args.table, tile * kSummaryTokens + thread_index() / kQuadLanes, 2 * args.hidden));
  ConstantChunks state = ConstantChunks(row_at(args.source, row, 2 * args.hidden));
  vec4 sums = vec4(0);
  for (int first = 0; first < args.hidden / 8; first += 4 * kQuadLanes) {
    EACH(i, 4) {
      const int chunk = first + i * kQuadLanes + thread_index() % kQuadLanes;
      const uvec4 left = state.at[chunk];
      const uvec4 right = embedding.at[chunk];
      sums += from_bf16(left.xy) * from_bf16(right.xy) + from_bf16(left.zw) * from_bf16(right.zw);
    }
  }
  const float raw = quad_sum(sum_of(sums));
  return is_finite(raw) ? args.softcap * safe_tanh(vec4(raw / args.softcap)).x : 0;
}
