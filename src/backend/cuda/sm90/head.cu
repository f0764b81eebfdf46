// The head: logits[canvas rows][vocabulary] = in[canvas rows][hidden] tableᵀ. The softcap and the softmax are fused
// into the GEMM's epilogue, so the logits never leave the registers. The vocabulary is cut into tiles of 256 tokens.
//
//   logits   A persistent GEMM on wgmma, bound by the tensor cores. For each row and tile it stores the exponentials,
//            as bf16 on the plain scale (see launch/head_softmax.h), and a summary with the tile's maximum and sums.
//   sample   Gives a row's statistics from its summaries, and its draw, which picks a run of tiles, then a tile, then a
//            token. A block takes a row.
//   top_k    Lists a row's most likely tokens, if its canvas asks for them. A block takes a row.
//
// In `logits`, a cluster of two blocks takes 256 rows and one tile at a time. Each block loads the embeddings of half
// of the tile's tokens, and TMA multicasts them to both:
//
//                              128 tokens,         128 tokens,
//                           loaded by block 0   loaded by block 1
//                         +-------------------+-------------------+
//   block 0, warpgroup 0  |                                       |  64 rows
//   block 0, warpgroup 1  |             accumulators              |  64 rows
//   block 1, warpgroup 0  |                                       |  64 rows
//   block 1, warpgroup 1  |                                       |  64 rows
//                         +---------------------------------------+
#include "backend/cuda/device/softmax.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {
namespace {

constexpr int kClusterBlocks = 2;
constexpr int kConsumerWarpgroups = 2;
constexpr int kConsumerWarps = kConsumerWarpgroups * kWarpgroupWarps;
constexpr int kThreads = (kConsumerWarpgroups + 1) * kWarpgroupThreads;
constexpr int kBlockRows = kConsumerWarpgroups * kWgmmaM;
constexpr int kTileTokens = 256;
constexpr int kStages = 4;
constexpr int kSampleThreads = 1024;
constexpr int kSampleBlocksPerSm = 2;

/// The vocabulary is a multiple of this many tokens, so the epilogue need not look for its end more often.
constexpr int kVocabularyGranule = 64;
constexpr int kGranuleNTiles = kVocabularyGranule / kMmaN;

/// A warp's logits for one tile, before the softcap.
using Logits = Accumulator[kTileTokens / kMmaN];

constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;
using Registers = RegisterSplit<kThreads, kProducerRegisters, kConsumerRegisters>;
static_assert(kRegistersOf<Logits> < kConsumerRegisters);

/// 64 columns of both operands.
struct Stage {
  Bf16 rows[kBlockRows][kBoxColumns];
  Bf16 embeddings[kTileTokens][kBoxColumns];
};

struct Shared {
  Stage stages[kStages];
  Barrier full[kStages];
  Barrier empty[kStages];
};
static_assert(sizeof(Shared) <= kHopperSharedBytes);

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
  CUtensorMap rows;
  CUtensorMap table;
  int tiles;
  TileSummary* summaries;  ///< [row][tile]
  HeadSoftmax softmax;
};

__device__ int block_in_cluster() { return block_x() % kClusterBlocks; }
__device__ int block_first_row() { return (block_y() * kClusterBlocks + block_in_cluster()) * kBlockRows; }

/// The clusters take the tiles in turn.
template <class Visit>
__device__ void for_own_tiles(const FusedHead& head, Visit visit) {
  for (int tile = block_x() / kClusterBlocks; tile < head.tiles; tile += block_count_x() / kClusterBlocks) visit(tile);
}

__device__ void produce(const Head& op, const FusedHead& head, Shared& shared) {
  const int first_token = block_in_cluster() * kTileTokens / kClusterBlocks;
  RingCursor<kStages> cursor;
  for_own_tiles(head, [&](int tile) {
    for (int column = 0; column < op.table.columns; column += kBoxColumns, cursor.advance()) {
      Stage& stage = shared.stages[cursor.stage];
      Barrier& full = shared.full[cursor.stage];
      shared.empty[cursor.stage].wait_for_previous(cursor.parity);
      full.arrive_expecting(sizeof(Stage));
      tma_multicast_box(stage.embeddings[first_token], head.table, tile * kTileTokens + first_token, column, full);
      tma_copy_box(stage.rows, head.rows, block_first_row(), column, full);
    }
  });
}

/// Computes one tile's logits. The wgmmas of one stage stay in flight while those of the next are started.
__device__ void main_loop(int k_tiles, Shared& shared, RingCursor<kStages>& cursor, Logits& logits) {
  // Both producers write to each stage, so both must hear that it is empty.
  const auto release = [&](int stage) {
    if (lane_index() < kClusterBlocks) shared.empty[stage].arrive_in_block(lane_index());
  };
  const int first_row = warpgroup_index() * kBlockRows / kConsumerWarpgroups;
  int previous_stage = 0;
  fence_registers(logits);
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile, cursor.advance()) {
    shared.full[cursor.stage].wait(cursor.parity);
    const MatrixDescriptor a = describe_matrix<kBoxRowBytes>(shared.stages[cursor.stage].rows[first_row]);
    const MatrixDescriptor b = describe_matrix<kBoxRowBytes>(shared.stages[cursor.stage].embeddings);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kBoxColumns / kMmaK; ++step) {
      const int offset = step * descriptor_offset(kMmaKBytes);
      wgmma<kTileTokens>(logits, a + offset, b + offset);
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (k_tile > 0) release(previous_stage);
    previous_stage = cursor.stage;
  }
  wgmma_wait();
  fence_registers(logits);
  release(previous_stage);
}

/// The epilogue for one of a lane's two rows, which it shares with its quad. `rule` is null for a padding row. Only if
/// the draw has a temperature of its own does it need exponentials of its own.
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
    sums.moment += exponential * gap;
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
                          .draw_mass = quad_reduce(HasTemperature ? sums.draw_mass : sums.mass, Sum{})};
  if (rule != nullptr && lane_index() % kQuadLanes == 0)
    head.summaries[area(row, head.tiles) + tile] = {argmax, max_logit, total};
}

/// Null for a padding row.
__device__ const Denoising* rule_of(const Head& op, int row) {
  const int segment = row < op.batch.shape.canvas_rows ? op.batch.rows[row].segment : kPadding;
  return segment == kPadding ? nullptr : &op.batch.segments[segment].denoising;
}

__device__ bool has_temperature(const Denoising* rule) {
  return rule != nullptr && draws(*rule) && rule->temperature != 1;
}

__device__ void consume(const Head& op, const FusedHead& head, Shared& shared) {
  const int upper_row = block_first_row() + kMmaM * warp_index() + lane_index() / kQuadLanes;
  const Denoising* rules[] = {rule_of(op, upper_row), rule_of(op, upper_row + kMmaHalfM)};
  const bool lane_has_temperature = has_temperature(rules[0]) || has_temperature(rules[1]);
  const bool warp_has_temperature = __any_sync(kAllLanes, static_cast<int>(lane_has_temperature)) != 0;

  RingCursor<kStages> cursor;
  for_own_tiles(head, [&](int tile) {
    Logits logits{};
    main_loop(op.table.columns / kBoxColumns, shared, cursor, logits);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = upper_row + kMmaHalfM * half;
      if (warp_has_temperature) {
        softmax_epilogue<true>(op, head, logits, half, row, rules[half], tile);
      } else {
        softmax_epilogue<false>(op, head, logits, half, row, rules[half], tile);
      }
    }
  });
}

/// The grid is [clusters times their blocks][runs of 256 rows].
__global__ void __launch_bounds__(kThreads, 1)
    logits_kernel(const __grid_constant__ Head op, const __grid_constant__ FusedHead head) {
  extern __shared__ __align__(kSwizzleAlignment) uint4 memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  if (const int stage = thread_index(); stage < kStages) {
    shared.full[stage].init(1);
    shared.empty[stage].init(kClusterBlocks * kConsumerWarps);
    fence_async_proxy();
  }
  sync_cluster();
  await_inputs();

  // Both branches end with a barrier, because neither block may end while the other still signals it.
  if (warpgroup_index() == kConsumerWarpgroups) {
    Registers::become_producer();
    if (thread_index() % kWarpgroupThreads == 0) produce(op, head, shared);
    sync_cluster();
  } else {
    Registers::become_consumer();
    consume(op, head, shared);
    sync_cluster();
  }
}

/// Each thread takes a run of neighbouring tiles.
__global__ void __launch_bounds__(kSampleThreads, kSampleBlocksPerSm)
    sample_kernel(const Head op, const __grid_constant__ FusedHead head) {
  await_inputs();
  const int row = block_x();
  if (op.batch.rows[row].segment == kPadding) return;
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
  const int segment = op.batch.rows[row].segment;
  const int wanted = segment == kPadding ? 0 : op.batch.segments[segment].denoising.ranked_tokens;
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
  const int hidden = op.table.columns;
  const int tiles = ceil_div(op.table.rows, kTileTokens);
  const FusedHead head{.rows = make_tensor_map(op.in, rows, hidden, kBlockRows),
                       .table = make_tensor_map(op.table.row(0), op.table.rows, hidden, kTileTokens / kClusterBlocks),
                       .tiles = tiles,
                       .summaries = queue.scratch<TileSummary>(area(rows, tiles)),
                       .softmax = softmax};

  const int clusters = std::min(tiles, queue.sm_count() / kClusterBlocks);
  const LaunchConfig config{.blocks = dim3(clusters * kClusterBlocks, ceil_div(rows, kClusterBlocks * kBlockRows)),
                            .threads = kThreads,
                            .shared_bytes = sizeof(Shared),
                            .cluster_blocks = kClusterBlocks};
  launch(queue, "head.logits", logits_kernel, config, op, head);
  launch(queue, "head.sample", sample_kernel, {dim3(rows), kSampleThreads}, op, head);
  launch(queue, "head.top_k", top_k_kernel, {dim3(rows), kTileTokens}, op, head);
}

}  // namespace fresco::cuda::sm90
