// The head after a GEMM with the epilogue of device/softmax_epilogue.cuh. A block takes a row, and is bound by latency.
//
//   sample   Gives a row's statistics from its summaries, and its draw, which picks a run of tiles, then a tile, then a
//            token.
//   top_k    Lists a row's most likely tokens, if its canvas asks for them.
#include "backend/cuda/device/softmax_epilogue.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kSampleThreads = 512;
constexpr int kSampleBlocksPerSm = 3;
/// One for each token of the largest tile.
constexpr int kTopKThreads = kPlainTileOutputs;

/// Each thread takes a run of neighbouring tiles.
__global__ void __launch_bounds__(kSampleThreads, kSampleBlocksPerSm)
    sample_kernel(const Head op, const __grid_constant__ FusedHead head) {
  await_inputs();
  const int row = block_x();
  if (fused_rule_of(op, op.batch.rows[row].segment) == nullptr) return;
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const Denoising& rule = segment.denoising;
  const int index = row - segment.first_row;
  const TileSummary* summaries = head.summaries + area(row, head.tiles);
  const int thread_tiles = ceil_div(head.tiles, kSampleThreads);
  const int first_tile = thread_index() * thread_tiles;
  const int end_tile = min(first_tile + thread_tiles, head.tiles);

  SortKey best = 0;
  for (int tile = first_tile; tile < end_tile; ++tile) {
    best = max(best, sort_key(summaries[tile].max_logit, summaries[tile].argmax));
  }
  const Token argmax = index_of(block_reduce(best, Max{}));
  const float max_logit = summaries[argmax / head.tile_tokens].max_logit;

  const auto sums_of = [&](int tile) {
    if (tile >= head.tiles) return SoftmaxSums{};
    return relative_to_row_max(summaries[tile].sums, summaries[tile].max_logit - max_logit, rule);
  };
  SoftmaxSums own;
  for (int tile = first_tile; tile < end_tile; ++tile) own = own + sums_of(tile);
  const SoftmaxSums total = block_sum(own);

  Token sample = argmax;
  if (draws(rule)) {
    float target = draw_point(rule, index) * total.draw_mass;
    const int run_start = thread_tiles * pick_thread(own.draw_mass, target);
    const int tile_in_run = pick(thread_tiles, target, [&](int i) { return sums_of(run_start + i).draw_mass; });
    const int tile = min(run_start + tile_in_run, head.tiles - 1);

    // The logits are gone, so each thread works out one token's mass from its stored exponential.
    const auto stored_exp = [&](Token token) {
      return token < op.table.rows ? to_float(head.softmax.exps[area(row, op.table.rows) + token]) : 0;
    };
    const auto mass_of = [&](Token token) {
      return __powf(stored_exp(token) / stored_exp(summaries[tile].argmax), 1 / rule.temperature);
    };
    const float mass = thread_index() >= head.tile_tokens ? 0 : mass_of(tile * head.tile_tokens + thread_index());
    // These masses have a scale of their own, to which the target is converted.
    target *= block_reduce(mass, Sum{}) / sums_of(tile).draw_mass;
    sample = tile * head.tile_tokens + pick_thread(mass, target);
  }

  if (thread_index() != 0) return;
  record_row(op.slots.rows(segment.slot)[index], total, argmax, sample, max_logit);
  head.softmax.normalisers[row] = from_plain_scale(max_logit, rule) / total.mass;
}

/// Lists the indices of the block's `count` largest keys. Each thread brings `key_of(0)` to `key_of(thread_keys - 1)`.
template <class KeyOf>
__device__ void list_largest(int count, int thread_keys, KeyOf key_of, int* indices) {
  SortKey previous = UINT64_MAX;
  for (int place = 0; place < count; ++place) {
    SortKey best = 0;
#pragma unroll 4
    for (int i = 0; i < thread_keys; ++i) {
      if (const SortKey key = key_of(i); key < previous) best = max(best, key);
    }
    previous = block_reduce(best, Max{});
    if (thread_index() == 0) indices[place] = index_of(previous);
  }
  __syncthreads();
}

/// A warp computes one logit again, with the softcap.
__device__ float recompute_logit(const Head& op, int row, Token token) {
  float sum = 0;
#pragma unroll 8
  for (int column = 4 * lane_index(); column < op.table.columns; column += 4 * kWarpSize) {
    const float4 terms = load4(op.in + area(row, op.table.columns) + column) * load4(op.table.row(token) + column);
    sum += terms.x + terms.y + terms.z + terms.w;
  }
  return finite_softcap(warp_reduce(sum, Sum{}), op.softcap);
}

/// The stored exponentials are bf16, and tell tokens apart only to 0.4%. So they only choose the candidates, which are
/// a few more than wanted. The candidates' logits are then computed again, and give the order.
__global__ void __launch_bounds__(kTopKThreads) top_k_kernel(const Head op, const __grid_constant__ FusedHead head) {
  constexpr int kSpareCandidates = 4;
  constexpr int kMaxCandidates = kMaxAlternatives + kSpareCandidates;
  __shared__ int tiles[kMaxCandidates];
  __shared__ Token tokens[kMaxCandidates];
  __shared__ float logits[kMaxCandidates];
  const int row = block_x();
  const Denoising* rule = fused_rule_of(op, op.batch.rows[row].segment);
  const int wanted = rule != nullptr ? rule->ranked_tokens : 0;
  await_inputs();
  if (wanted == 0) return;

  // The best `n` tokens all lie in the `n` tiles with the largest maxima.
  const int candidates = wanted + kSpareCandidates;
  const int best_tiles = min(candidates, head.tiles);
  const TileSummary* summaries = head.summaries + area(row, head.tiles);
  const auto tile_key = [&](int i) {
    const int tile = i * kTopKThreads + thread_index();
    return tile < head.tiles ? sort_key(summaries[tile].max_logit, tile) : 0;
  };
  list_largest(best_tiles, ceil_div(head.tiles, kTopKThreads), tile_key, tiles);

  // The argmax that `sample_kernel` reported must stay first, however the others are rounded.
  const TileSummary best = summaries[tiles[0]];
  const auto token_key = [&](int i) -> SortKey {
    const Token token = tiles[i] * head.tile_tokens + thread_index();
    if (thread_index() >= head.tile_tokens || token >= op.table.rows) return 0;
    const float value = token == best.argmax ? INFINITY : to_float(head.softmax.exps[area(row, op.table.rows) + token]);
    return sort_key(value, token);
  };
  list_largest(candidates, best_tiles, token_key, tokens);
  for (int i = warp_index(); i < candidates; i += kTopKThreads / kWarpSize) {
    logits[i] = i == 0 ? best.max_logit : fminf(recompute_logit(op, row, tokens[i]), best.max_logit);
  }
  __syncthreads();

  // Each thread finds the place of one candidate by counting those that beat it.
  const int own = thread_index();
  if (own >= candidates) return;
  int place = own == 0 ? 0 : 1;
  for (int i = 1; i < candidates && own > 0; ++i) {
    place += sort_key(logits[i], tokens[i]) > sort_key(logits[own], tokens[own]) ? 1 : 0;
  }
  if (place < wanted) ranked_tokens_of(op, row)[place] = {tokens[own], logits[own]};
}

}  // namespace

void sample(Queue& queue, const Head& op, const FusedHead& head) {
  const dim3 rows(op.batch.shape.canvas_rows);
  launch(queue, "head.sample", sample_kernel, {rows, kSampleThreads}, op, head);
  launch(queue, "head.top_k", top_k_kernel, {rows, kTopKThreads}, op, head);
}

}  // namespace fresco::cuda
