#version 460
// Writes a row's self-conditioning to `results`. It sums the splits of the GEMM in `partials`, or, if there are none,
// the embeddings of the likely tokens. A certain row takes its top token's embedding.
#include "common.glsl"
#include "head.glsl"

const float kLeastSparseProbability = 0.001;
const int kParts = 4;  // A thread holds this many parts of four channels.

vec4 sums[kParts];

int place_of(int part) { return min(thread_index() + part * kThreads, args.hidden / 4 - 1); }

void add_embedding(int token, float weight) {
  EACH(part, kParts) sums[part] += weight * embedding_of(token, place_of(part));
}

void add_likely_tokens(float confidence) {
  ConstantWords exps = ConstantWords(row_at(args.exps, row, 2 * args.vocabulary));
  for (int tile = 0; tile < tile_count(); ++tile) {
    const float tile_top = Floats(args.factors).at[row * tile_count() + tile] * (confidence / kFactorScale);
    if (tile_top < kLeastSparseProbability) continue;
    for (int token = tile * kSummaryTokens; token < (tile + 1) * kSummaryTokens; ++token) {
      const float probability = from_bf16(exps.at[token / 2])[token % 2] * tile_top;
      if (probability >= kLeastSparseProbability) add_embedding(token, probability);
    }
  }
}

void main() {
  if (!locate_row()) return;
  const float confidence = canvas.at[index].confidence;
  float scale = args.soft_scale;
  EACH(part, kParts) sums[part] = vec4(0);
  if (args.splits == 0) {
    add_likely_tokens(confidence);
  } else if (confidence >= kCertainProbability) {
    add_embedding(canvas.at[index].argmax, 1);
  } else {
    for (int split = 0; split < args.splits; ++split) {
      Vec4s partial = Vec4s(row_at(args.partials, split * args.row_count + row, 4 * args.hidden));
      EACH(part, kParts) sums[part] += partial.at[place_of(part)];
    }
    scale *= confidence / kFactorScale;
  }
  Vec4s state = Vec4s(row_at(args.results, place_in_slots(), 4 * args.hidden));
  EACH(part, kParts) {
    if (thread_index() + part * kThreads < args.hidden / 4) state.at[place_of(part)] = scale * sums[part];
  }
}
