// The head: logits[canvas rows][vocabulary] = in[canvas rows][hidden] tableᵀ. The softcap and the softmax are fused
// into the GEMM's epilogue, so the logits never leave the registers. The vocabulary is cut into tiles of 256 tokens.
//
//   logits   The GEMM of plain_pipeline.cuh. For each row and tile it stores the exponentials, as bf16 on the plain
//            scale (see launch/head_softmax.h), and a summary with the tile's maximum and sums.
//   sample   Gives a row's statistics from its summaries, and its draw, which picks a run of tiles, then a tile, then a
//            token. A block takes a row.
//   top_k    Lists a row's most likely tokens, if its canvas asks for them. A block takes a row.
#include "backend/cuda/device/softmax.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/plain_pipeline.cuh"

namespace fresco::cuda::sm90 {
namespace {

constexpr int kTileTokens = kPlainTileOutputs;
constexpr int kSampleThreads = 1024;
constexpr int kSampleBlocksPerSm = 2;

/// The vocabulary is a multiple of this many tokens, so the epilogue need not look for its end more often.
constexpr int kVocabularyGranule = 64;
constexpr int kGranuleNTiles = kVocabularyGranule / kMmaN;

/// A warp's logits for one tile, before the softcap.
using Logits = PlainSums;

constexpr int kSectorBytes = 32;

/// What the epilogue learns about one tile of one row. It is padded to a whole sector of L2, because a partial write
/// would have to read the sector first.
struct alignas(kSectorBytes) TileSummary {
  Token argmax;
  float max_logit;
  SoftmaxSums sums;  ///< Relative to the tile's own maximum.
  float padding[3];
};
static_assert(sizeof(TileSummary) == kSectorBytes);

struct FusedHead {
  int tiles;
  TileSummary* summaries;  ///< [row][tile]
  HeadSoftmax softmax;
};

__device__ bool has_temperature(const Denoising* rule) {
  return rule != nullptr && draws(*rule) && rule->temperature != 1;
}

/// The epilogue for one of a lane's two rows, which it shares with its quad. `rule` is null for a row that is left
/// alone. Only if the draw has a temperature of its own does it need exponentials of its own.
template <bool HasTemperature>
__device__ void softmax_epilogue(const Head& op, const FusedHead& head, const Logits& logits, int half, int row,
                                 const Denoising* rule, int tile) {
  const int n_tiles = min(kTileTokens, op.table.rows - tile * kTileTokens) / kMmaN;

  // Find the tile's maximum. The softcap keeps the logits' order, so it can come afterwards.
  float lane_max = -INFINITY;
  int lane_argmax = 0;  // From the lane's first token.
#pragma unroll
  for (int i = 0; i < kTileTokens / kQuadLanes; ++i) {
    const int n = i / 2;
    if (i % (2 * kGranuleNTiles) == 0 && n >= n_tiles) break;
    const float logit = logits[n].values[2 * half + i % 2];
    lane_argmax = logit > lane_max ? n * kMmaN + i % 2 : lane_argmax;
    lane_max = fmaxf(lane_max, logit);
  }
  const SortKey lane_key = sort_key(lane_max, tile * kTileTokens + lane_argmax + lane_index() % kQuadLanes * 2);
  const Token argmax = index_of(quad_reduce(lane_key, Max{}));
  const float max_logit = finite_softcap(quad_reduce(lane_max, Max{}), op.softcap);

  const float sharpness = rule != nullptr ? kLog2E / rule->schedule : 0;
  const float sharpness_of_draw = rule != nullptr ? kLog2E * draw_sharpness(*rule) : 0;
  const float stored_scale = plain_exp(max_logit, sharpness);
  SoftmaxSums sums;
  // Adds a logit to the sums, and returns what is stored for it.
  const auto add = [&](float logit) {
    const float gap = finite_softcap(logit, op.softcap) - max_logit;
    const float exponential = fast_exp2(gap * sharpness);
    sums.mass += fmaf(logit, 0, exponential);  // An infinite logit makes it NaN, so that the row reports a failure.
    sums.moment = fmaf(exponential, gap, sums.moment);
    if constexpr (HasTemperature) sums.draw_mass += fast_exp2(gap * sharpness_of_draw);
    return exponential * stored_scale;
  };
  const auto add_pair = [&](int n) {
    const float first = add(logits[n].values[2 * half]);
    const float second = add(logits[n].values[2 * half + 1]);
    return to_bf16x2(first, second);
  };

  // After a transpose, each lane of a quad has a whole N tile, which is one 16-byte store.
  Bf16* tile_exps = head.softmax.exps + area(row, op.table.rows) + tile * kTileTokens;
  auto* out = reinterpret_cast<uint4*>(tile_exps) + lane_index() % kQuadLanes;
#pragma unroll
  for (int n = 0; n < kTileTokens / kMmaN; n += kQuadLanes) {
    if (n % kGranuleNTiles == 0 && n >= n_tiles) break;
    const uint4 exps = quad_transpose({add_pair(n), add_pair(n + 1), add_pair(n + 2), add_pair(n + 3)});
    if (rule != nullptr) out[n] = exps;
  }

  const SoftmaxSums total{.mass = quad_reduce(sums.mass, Sum{}),
                          .moment = quad_reduce(sums.moment, Sum{}) * sharpness / kLog2E,
                          .draw_mass = quad_reduce(has_temperature(rule) ? sums.draw_mass : sums.mass, Sum{})};
  if (rule != nullptr && lane_index() % kQuadLanes == 0)
    head.summaries[area(row, head.tiles) + tile] = {argmax, max_logit, total};
}

/// Null for a row that these kernels leave alone: padding, or one that does not fit the plain scale.
__device__ const Denoising* rule_of(const Head& op, int segment) {
  if (segment == kPadding) return nullptr;
  const Denoising& rule = op.batch.segments[segment].denoising;
  return fits_plain_scale(op, rule) ? &rule : nullptr;
}

__global__ void __launch_bounds__(kPlainThreads, 1)
    logits_kernel(const __grid_constant__ PlainWork work, const __grid_constant__ Head op,
                  const __grid_constant__ FusedHead head) {
  run_plain_pipeline<false>(work, [&](const PlainItem& item, auto multiply) {
    const int upper_row = item.first_row + kMmaM * warp_index() + lane_index() / kQuadLanes;
    const auto segment_of = [&](int row) {
      return row < op.batch.shape.canvas_rows ? op.batch.rows[row].segment : kPadding;
    };
    const int segments[]{segment_of(upper_row), segment_of(upper_row + kMmaHalfM)};
    Logits logits;
    multiply(logits);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = upper_row + kMmaHalfM * half;
      const Denoising* rule = rule_of(op, segments[half]);
      if (__any_sync(kAllLanes, static_cast<int>(has_temperature(rule))) != 0) {
        softmax_epilogue<true>(op, head, logits, half, row, rule, item.tile);
      } else {
        softmax_epilogue<false>(op, head, logits, half, row, rule, item.tile);
      }
    }
  });
}

/// Each thread takes a run of neighbouring tiles.
__global__ void __launch_bounds__(kSampleThreads, kSampleBlocksPerSm)
    sample_kernel(const Head op, const __grid_constant__ FusedHead head) {
  await_inputs();
  const int row = block_x();
  if (rule_of(op, op.batch.rows[row].segment) == nullptr) return;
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
  const float max_logit = summaries[argmax / kTileTokens].max_logit;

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
    const float mass = thread_index() >= kTileTokens ? 0 : mass_of(tile * kTileTokens + thread_index());
    // These masses have a scale of their own, to which the target is converted.
    target *= block_reduce(mass, Sum{}) / sums_of(tile).draw_mass;
    sample = tile * kTileTokens + pick_thread(mass, target);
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
__global__ void __launch_bounds__(kTileTokens) top_k_kernel(const Head op, const __grid_constant__ FusedHead head) {
  constexpr int kSpareCandidates = 4;
  constexpr int kMaxCandidates = kMaxAlternatives + kSpareCandidates;
  __shared__ int tiles[kMaxCandidates];
  __shared__ Token tokens[kMaxCandidates];
  __shared__ float logits[kMaxCandidates];
  const int row = block_x();
  const Denoising* rule = rule_of(op, op.batch.rows[row].segment);
  const int wanted = rule != nullptr ? rule->ranked_tokens : 0;
  await_inputs();
  if (wanted == 0) return;

  // The best `n` tokens all lie in the `n` tiles with the largest maxima.
  const int candidates = wanted + kSpareCandidates;
  const int best_tiles = min(candidates, head.tiles);
  const TileSummary* summaries = head.summaries + area(row, head.tiles);
  const auto tile_key = [&](int i) {
    const int tile = i * kTileTokens + thread_index();
    return tile < head.tiles ? sort_key(summaries[tile].max_logit, tile) : 0;
  };
  list_largest(best_tiles, ceil_div(head.tiles, kTileTokens), tile_key, tiles);

  // The argmax that `sample_kernel` reported must stay first, however the others are rounded.
  const TileSummary best = summaries[tiles[0]];
  const auto token_key = [&](int i) -> SortKey {
    const Token token = tiles[i] * kTileTokens + thread_index();
    if (token >= op.table.rows) return 0;
    const float value = token == best.argmax ? INFINITY : to_float(head.softmax.exps[area(row, op.table.rows) + token]);
    return sort_key(value, token);
  };
  list_largest(candidates, best_tiles, token_key, tokens);
  for (int i = warp_index(); i < candidates; i += kTileTokens / kWarpSize) {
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

void fused_head(Queue& queue, const Head& op, const HeadSoftmax& softmax) {
  const int rows = op.batch.shape.canvas_rows;
  const PlainWork work = describe_plain_work({.rows = rows, .in = op.in, .weight = op.table});
  const int tiles = work.gemm.output_tiles();
  const FusedHead head{.tiles = tiles, .summaries = queue.scratch<TileSummary>(area(rows, tiles)), .softmax = softmax};
  launch(queue, "head.logits", logits_kernel, plain_launch_config(queue, work), work, op, head);
  launch(queue, "head.sample", sample_kernel, {dim3(rows), kSampleThreads}, op, head);
  launch(queue, "head.top_k", top_k_kernel, {dim3(rows), kTileTokens}, op, head);
}

}  // namespace fresco::cuda::sm90
