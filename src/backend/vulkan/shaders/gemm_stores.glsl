// The epilogues of gemm.comp. They read some rows of sums that are staged in shared memory.

ARRAY(TileSummaries, TileSummary, 16);

/// What undoes the scaling of a row of inputs in half precision.
float row_scale(int row) {
#ifdef HALF
  if (!kTransposed) return Floats(args.source_scales).at[listed_row(args.source_rows, row)];
#endif
  return 1;
}

vec4 results_at(int staged_row, int row, int column, int first_output) {
  const vec4 results = staged_sums(staged_row, column) * row_scale(row);
  if (kHasLists || !is_set(args.addends)) return results;
  return results + Vec4s(row_at(args.addends, tile.first + row, 4 * args.outputs)).at[first_output / 4];
}

vec4 gelu(vec4 x) { return 0.5 * x * (1 + safe_tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))); }

/// A thread takes four outputs at a time.
void store_results(int first_row, int rows) {
  const int kColumns = kStore == kStoresGeglu ? kTileOutputs / 2 : kTileOutputs;
  const int width = kStore == kStoresGeglu ? args.outputs / 2 : args.outputs;
  for (int index = thread_index(); index < rows * kColumns / 4; index += kThreads) {
    const int staged_row = index / (kColumns / 4);
    const int column = index % (kColumns / 4) * 4;
    const int row = first_row + staged_row;
    const int first_output = int(gl_WorkGroupID.y) * kColumns + column;
    if (first_output >= width) continue;
    vec4 results = results_at(staged_row, row, column, first_output);
    if (kStore == kStoresGeglu) results = gelu(results) * results_at(staged_row, row, kColumns + column, width + first_output);

    const int target_row = listed_row(args.target_rows, row);
    if (kStore == kStoresFloats) {
      Vec4s(row_at(args.target, int(gl_WorkGroupID.z) * args.rows + target_row, 4 * width)).at[first_output / 4] = results;
    } else {
      WordPairs(row_at(args.target, target_row, 2 * width)).at[first_output / 4] = to_bf16(results);
    }
  }
}

/// The softcap and the softmax of one row over one tile of the vocabulary, whose tokens a quad shares. A logit that is
/// not finite makes the mass NaN, and otherwise counts as 0, so that all tokens that the head reports are valid.
void store_softmax(int staged_row, int row, int column, int first_token) {
  const int kParts = kSummaryTokens / kQuadLanes / 4;
  const int lane_offset = thread_index() % kQuadLanes * 4 * kParts;
  const float scale = row_scale(row) / args.softcap;
  const vec2 tempering = Vec2s(args.temperings).at[tile.first + row];

  vec4 logits[kParts];
  bool all_finite = true;
  float top = kLowest;
  int argmax = 0;
  EACH(part, kParts) {
    vec4 raw = staged_sums(staged_row, column + lane_offset + 4 * part);
    EACH(i, 4) {
      all_finite = all_finite && is_finite(raw[i]);
      raw[i] = is_finite(raw[i]) ? raw[i] : 0;
    }
    logits[part] = args.softcap * safe_tanh(raw * scale);
    EACH(i, 4) {
      argmax = logits[part][i] > top ? 4 * part + i : argmax;
      top = max(top, logits[part][i]);
    }
  }
  const float tile_top = quad_max(top);
  argmax = first_token + quad_min(top == tile_top ? lane_offset + argmax : kSummaryTokens);

  float mass = 0;
  float moment = 0;
  float draw_mass = 0;
  uvec2 exps[kParts];
  EACH(part, kParts) {
    precise vec4 gaps = logits[part] - tile_top;
    const vec4 weights = exp(gaps * tempering.x);
    mass += sum_of(weights);
    moment += dot(weights, gaps);
    draw_mass += sum_of(tempering.y == tempering.x ? weights : exp(gaps * tempering.y));
    exps[part] = to_bf16(weights);
  }
  Chunks target = Chunks(row_at(args.target, tile.first + row, 2 * args.outputs));
  EACH(i, kParts / 2) target.at[(first_token + lane_offset) / 8 + i] = uvec4(exps[2 * i], exps[2 * i + 1]);

  mass = quad_min(int(all_finite)) != 0 ? quad_sum(mass) : uintBitsToFloat(kNanBits);
  const TileSummary summary = TileSummary(argmax, tile_top, mass, quad_sum(moment) * tempering.x, quad_sum(draw_mass), 0, 0, 0);
  const int summary_index = (tile.first + row) * (args.outputs / kSummaryTokens) + first_token / kSummaryTokens;
  if (lane_offset == 0) TileSummaries(args.summaries).at[summary_index] = summary;
}

void store_rows(int first_row, int rows) {
  if (kStore != kStoresSoftmax) {
    store_results(first_row, rows);
    return;
  }
  const int kRowQuads = kTileOutputs / kSummaryTokens;
  for (int quad = thread_index() / kQuadLanes; quad < rows * kRowQuads; quad += kThreads / kQuadLanes) {
    const int column = quad % kRowQuads * kSummaryTokens;
    const int first_token = int(gl_WorkGroupID.y) * kTileOutputs + column;
    if (first_token < args.outputs) store_softmax(quad / kRowQuads, first_row + quad / kRowQuads, column, first_token);
  }
}
