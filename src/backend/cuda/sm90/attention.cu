// Flash attention on wgmma over the paged KV cache, at head sizes 256 and 512. The masks and the softmax are fused, and
// the scores are never stored. It is bound by the latency of each warp's chain of instructions. device/query_tile.cuh
// says which queries and keys a block takes.
//
// A block takes 128 queries, or 64 if there are few, for one slice of 256 channels. Its keys and values come through
// one ring, a KV page of 64 at a time:
//
//                                                        +-> consumer warpgroup 0: the outputs of 64 queries
//   producer warp --TMA--> K0, K1, V0, K2, V1, ... ------+
//                                                        +-> consumer warpgroup 1: the outputs of 64 queries
//
// At head size 512, two blocks form a cluster, and each takes one slice. Neither then reads more from L2 than at 256.
// Each warp sends its partial scores straight into the shared memory of the other block.
#include "backend/cuda/device/attention_results.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {
namespace {

constexpr int kMaxWarpgroups = kBlockResults / kWgmmaM;
constexpr int kMaxWarps = kMaxWarpgroups * kWarpgroupWarps;
constexpr int kThreads = (kMaxWarpgroups + 1) * kWarpgroupThreads;
constexpr int kScoreTiles = kPageTokens / kMmaN;

using Warp = FlashState<kSliceChannels, kPageTokens>;

constexpr int kConsumerRegisters = 240;
using Registers = RegisterSplit<kThreads, 24, kConsumerRegisters>;
static_assert(kRegistersOf<Warp> + 2 * kRegistersOf<Warp::Scores> < kConsumerRegisters);

constexpr int kBoxes = kSliceChannels / kBoxColumns;
constexpr int kBoxRowChunks = kBoxRowBytes / kChunkBytes;
constexpr int kBoxBytes = kPageTokens * kBoxRowBytes;
static_assert(kPageTokens == kWgmmaM, "A warpgroup's queries have the shape of a page.");
static_assert(kBoxes * kBoxRowChunks == kWarpSize, "Each lane takes one chunk of a query or a value.");

/// One slice of 64 queries, keys or values, as TMA's swizzled boxes.
struct Tile {
  uint4 chunks[kBoxes][kPageTokens][kBoxRowChunks];
};

using Mailbox = float4[kScoreTiles][kWarpSize];
static_assert(kMaxWarps * sizeof(Mailbox) == sizeof(Tile));

constexpr int kTiles = 7;

/// The tiles are taken from the end for the mailboxes, if there are slices, and for the queries. The rest are the ring.
struct Shared {
  Tile tiles[kTiles];
  Barrier full[kTiles];
  Barrier empty[kTiles];
  Barrier scores_received[kMaxWarps];  ///< This block's mailbox is full.
  Barrier scores_consumed[kMaxWarps];  ///< The other block's mailbox is empty.

  [[nodiscard]] __device__ Mailbox& mailbox(int warp) { return reinterpret_cast<Mailbox*>(&tiles[kTiles - 1])[warp]; }
};
static_assert(sizeof(Shared) <= kHopperSharedBytes);

/// One layer's KV cache, as matrices with a row for each page, KV head and token.
struct CacheMaps {
  CUtensorMap keys;
  CUtensorMap values;
};

/// What steers a block's loops, in values that the compiler knows to be uniform.
struct Part {
  int queries;
  int warpgroups;
  int stages;
  KeyRange keys;

  template <int Slices>
  static __device__ Part of(const QueryTile& tile, const AttentionPlan& plan) {
    const int queries = warp_uniform(tile.count());
    const KeyRange keys = tile.split_keys(kPageTokens);
    return {.queries = queries,
            .warpgroups = ceil_div(queries, kWgmmaM),
            .stages = kTiles - plan.tile_queries.value() / kWgmmaM - (Slices > 1 ? 1 : 0),
            .keys = {warp_uniform(keys.begin), warp_uniform(keys.end)}};
  }

  [[nodiscard]] __device__ int pages() const { return ceil_div(keys.end - keys.begin, kPageTokens); }
};

template <int Slices>
__device__ int own_slice() {
  return Slices > 1 ? block_in_cluster() : 0;
}

/// The lanes look up 32 pages at a time, and one of them starts the copies.
template <int Slices>
__device__ void produce(const CacheMaps& cache, const QueryTile& tile, const Part& part, Shared& shared) {
  RingCursor cursor;
  const auto load_page = [&](const CUtensorMap& map, int row) {
    Barrier& full = shared.full[cursor.stage];
    shared.empty[cursor.stage].wait_for_previous(cursor.parity);
    __syncwarp();
    if (elect_one()) {
      full.arrive_expecting(sizeof(Tile));
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const int column = own_slice<Slices>() * kSliceChannels + box * kBoxColumns;
        tma_copy_box(shared.tiles[cursor.stage].chunks[box], map, row, column, full);
      }
    }
    cursor.advance(part.stages);
  };

  int own_row = 0;
  int previous_row = 0;
  for (int page = 0; page < part.pages(); ++page) {
    if (page % kWarpSize == 0) {
      const int key = part.keys.begin + (page + lane_index()) * kPageTokens;
      const std::size_t offset = key < part.keys.end ? tile.cache_offset(key) : 0;
      own_row = static_cast<int>(offset / (Slices * kSliceChannels));
      if (page == 0) await_inputs();
    }
    const int row = __shfl_sync(kAllLanes, own_row, page % kWarpSize);
    load_page(cache.keys, row);
    if (page > 0) load_page(cache.values, previous_row);
    previous_row = row;
  }
  load_page(cache.values, previous_row);
}

/// Makes the warpgroup's ordinary writes to shared memory visible to its wgmmas.
__device__ void publish_to_wgmma() {
  fence_async_proxy();
  sync_named_barrier(warp_index() / kWarpgroupWarps, kWarpgroupThreads);
}

/// The queries are scattered over rows and heads, so each warp copies its own, and swizzles them as TMA would. Past the
/// tile's end, the last query is repeated.
template <int Slices>
__device__ void load_queries(const AttentionPlan& plan, const QueryTile& tile, const Part& part, Tile& queries) {
  const int first_query = warp_index() * kWarpQueries;
  // Lane `i` works out where query `i` lies.
  const int own_head = tile.head_index(min(first_query + lane_index() % kWarpQueries, part.queries - 1));
  const Bf16* from = plan.queries + own_slice<Slices>() * kSliceChannels + kChunkBf16 * lane_index();
  uint4(*rows)[kBoxRowChunks] = &queries.chunks[lane_index() / kBoxRowChunks][first_query % kWgmmaM];
  await_inputs();
#pragma unroll 4
  for (int i = 0; i < kWarpQueries; ++i) {
    const int swizzled_chunk = (lane_index() ^ i) & (kBoxRowChunks - 1);
    copy_async(&rows[i][swizzled_chunk], from + area(__shfl_sync(kAllLanes, own_head, i), Slices * kSliceChannels));
  }
  await_thread_copies();
  publish_to_wgmma();
}

/// Starts S = Q Kᵀ.
__device__ __forceinline__ void start_scores(const Tile& queries, const Tile& keys, Warp::Scores& scores) {
  constexpr int kBoxSteps = kBoxColumns / kMmaK;
  const MatrixDescriptor a = describe_matrix(&queries);
  const MatrixDescriptor b = describe_matrix(&keys);
#pragma unroll
  for (Accumulator& n_tile : scores) n_tile = {};
  fence_registers(scores);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kSliceChannels / kMmaK; ++step) {
    const int offset = descriptor_offset(step / kBoxSteps * kBoxBytes + step % kBoxSteps * kMmaKBytes);
    wgmma<kPageTokens>(scores, a + offset, b + offset, step > 0);
  }
  wgmma_commit();
}

/// O += P V.
__device__ __forceinline__ void add_values(Fragment (&exps)[kPageTokens / kMmaK], const Tile& values, Warp& warp) {
  const MatrixDescriptor b = describe_matrix(&values, kBoxBytes);
  fence_registers(exps);
  fence_registers(warp.outputs);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < std::ssize(exps); ++step) {
    const int offset = step * descriptor_offset(kMmaK * kBoxRowBytes);
    wgmma<kSliceChannels, BOperand::bf16_transposed>(warp.outputs, exps[step], b + offset);
  }
  wgmma_commit();
  wgmma_wait();
  fence_registers(warp.outputs);
}

/// Sends a page's partial scores to the other slice's block, and gets ready to receive that block's.
__device__ __forceinline__ void send_scores(Shared& shared, int page, const Warp::Scores& scores) {
  const int warp = warp_uniform(warp_index());
  if (elect_one()) shared.scores_received[warp].arrive_expecting(sizeof(Mailbox));
  shared.scores_consumed[warp].wait_for_previous(page % 2);
  const int other = block_in_cluster() ^ 1;
  const std::uint32_t to = address_in_block(other, shared_address(&shared.mailbox(warp)[0][lane_index()]));
  const std::uint32_t received = address_in_block(other, shared.scores_received[warp].address());
#pragma unroll
  for (int n = 0; n < kScoreTiles; ++n) store_in_block(to + n * sizeof(Mailbox) / kScoreTiles, scores[n], received);
}

/// Afterwards both blocks have the same, whole scores.
__device__ __forceinline__ void add_received_scores(Shared& shared, int page, Warp::Scores& scores) {
  const int warp = warp_uniform(warp_index());
  shared.scores_received[warp].wait(page % 2);
#pragma unroll
  for (int n = 0; n < kScoreTiles; ++n) scores[n] = scores[n] + shared.mailbox(warp)[n][lane_index()];
  release_shared_to_cluster();
  __syncwarp();
  if (elect_one()) shared.scores_consumed[warp].arrive_in_block(block_in_cluster() ^ 1);
}

/// The end of a page may hold a NaN from an earlier request, which a probability of zero would not hide. Both
/// warpgroups clear it, so that neither has to wait for the other.
__device__ void clear_values_from(int first_key, Tile& values) {
  for (int key = first_key + warp_uniform(warp_index()) % kWarpgroupWarps; key < kPageTokens; key += kWarpgroupWarps) {
    values.chunks[lane_index() / kBoxRowChunks][key][lane_index() % kBoxRowChunks] = {};
  }
  publish_to_wgmma();
}

/// The loop is software-pipelined. The next page's Q Kᵀ runs during this page's softmax, and its partial scores travel
/// to the other slice during this page's P V.
template <int Slices>
__device__ __forceinline__ void attend(const Part& part, const Tile& queries, Shared& shared, Warp& warp) {
  RingCursor cursor;
  const auto next_stage = [&] {
    const int stage = cursor.stage;
    shared.full[stage].wait(cursor.parity);
    cursor.advance(part.stages);
    return stage;
  };
  const auto release = [&](int stage) { shared.empty[stage].arrive_in_blocks(1); };

  Warp::Scores next_scores;
  int key_stage = 0;
  const auto start_next_scores = [&] {
    key_stage = next_stage();
    start_scores(queries, shared.tiles[key_stage], next_scores);
  };
  const auto finish_next_scores = [&](int page) {
    wgmma_wait();
    fence_registers(next_scores);
    release(key_stage);
    if constexpr (Slices > 1) send_scores(shared, page, next_scores);
  };
  const auto attend_to_page = [&]<bool IsLast>(int page) FRESCO_INLINE {
    Warp::Scores scores;
    memcpy(scores, next_scores, sizeof scores);
    if constexpr (Slices > 1) add_received_scores(shared, page, scores);
    warp.mask(scores, part.keys.begin + page * kPageTokens);
    fence_registers(scores);

    if constexpr (!IsLast) start_next_scores();
    Warp::Exponentials exps = warp.exponentiate(scores);
    warp.accept(scores, exps);
    // Waiting for the values first keeps the compiler from moving the wait for the scores before the softmax.
    const int value_stage = next_stage();
    if constexpr (!IsLast) finish_next_scores(page + 1);

    Tile& values = shared.tiles[value_stage];
    if (const int rest = part.keys.end % kPageTokens; IsLast && rest > 0) clear_values_from(rest, values);
    add_values(exps.steps, values, warp);
    release(value_stage);
  };

  fence_registers(warp.outputs);
  start_next_scores();
  finish_next_scores(0);
  const int last_page = part.pages() - 1;
#pragma unroll 1
  for (int page = 0; page < last_page; ++page) attend_to_page.template operator()<false>(page);
  attend_to_page.template operator()<true>(last_page);
}

template <int Slices>
__device__ __forceinline__ void consume(const Attention& op, const AttentionPlan& plan, const QueryTile& tile,
                                        const Part& part, Shared& shared) {
  const int first_query = warp_index() * kWarpQueries;
  Warp warp;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    warp.visible[half] = tile.keys_of(min(first_query + Warp::own_query(half), part.queries - 1));
  }
  Tile& queries = shared.tiles[part.stages + warpgroup_index()];
  load_queries<Slices>(plan, tile, part, queries);
  attend<Slices>(part, queries, shared, warp);
  const AttentionResults results{.op = op,
                                 .plan = plan,
                                 .tile = tile,
                                 .first_slice = own_slice<Slices>(),
                                 .slices = 1,
                                 .warps = part.warpgroups * kWarpgroupWarps,
                                 .barrier = kMaxWarpgroups};
  // The results go out through the queries' tile, once all warps have read that.
  sync_named_barrier(warpgroup_index(), kWarpgroupThreads);
  static_assert(kWarpgroupWarps * sizeof(ResultStaging) <= sizeof(Tile));
  results.store(warp, first_query, 0, reinterpret_cast<ResultStaging*>(&queries)[warp_index() % kWarpgroupWarps]);
}

template <int Slices>
__global__ void __launch_bounds__(kThreads, 1)
    attention_kernel(const __grid_constant__ Attention op, const __grid_constant__ AttentionPlan plan,
                     const __grid_constant__ CacheMaps cache) {
  auto& shared = dynamic_shared<Shared>();
  if (thread_index() == kMaxWarps * kWarpSize) {
    prefetch_tensor_map(cache.keys);
    prefetch_tensor_map(cache.values);
  }
  const QueryTile tile(op, plan);
  // Some other block waits for the previous kernel, so the next one still comes after both.
  if (warp_uniform(tile.count()) == 0) return;
  const Part part = Part::of<Slices>(tile, plan);
  if (const int i = thread_index(); i < kMaxWarps) {
    shared.scores_received[i].init(1);
    shared.scores_consumed[i].init(1);
    if (i < kTiles) {
      shared.full[i].init(1);
      shared.empty[i].init(part.warpgroups * kWarpgroupWarps);
    }
  }
  publish_barriers();

  if (warpgroup_index() == kMaxWarpgroups) {
    Registers::become_producer();
    if (warp_uniform(warp_index()) == kMaxWarps) produce<Slices>(cache, tile, part, shared);
    leave_cluster();
  } else {
    Registers::become_consumer();
    if (warpgroup_index() < part.warpgroups) consume<Slices>(op, plan, tile, part, shared);
    leave_cluster();
  }
}

}  // namespace

void attention(Queue& queue, const Attention& op, const Bf16* queries) {
  const BatchShape& shape = op.batch.shape;
  const int slices = op.head_size / kSliceChannels;
  // A window has so few keys that joining their splits costs a canvas what it gains, and a batch more.
  const bool splits_canvases = op.window == 0;
  // The size of a tile changes no result.
  const bool only_tokens = shape.segments == shape.token_rows;
  const int narrow_blocks = ceil_div(shape.rows * op.group(), kWgmmaM) * op.kv_heads * slices;
  const bool is_narrow = only_tokens || (narrow_blocks <= queue.sm_count() && !(splits_canvases && shape.canvases > 0));
  AttentionPlan plan{.queries = queries,
                     .tile_queries = Divisor(is_narrow ? kWgmmaM : kBlockResults),
                     .tile_blocks = Divisor(slices),
                     .splits_canvases = splits_canvases};

  // The operation does not say how large the cache is. Any bound will do, because only pages that exist are copied.
  constexpr std::size_t kCacheRows = 1U << 30U;
  const CacheMaps cache{.keys = make_tensor_map(op.keys, kCacheRows, op.head_size, kPageTokens),
                        .values = make_tensor_map(op.values, kCacheRows, op.head_size, kPageTokens)};
  const LaunchConfig config{dim3(finish_plan(queue, op, plan)), kThreads, sizeof(Shared), plan.tile_blocks.value()};
  const char* name = op.window > 0 ? "attention.sliding" : "attention.global";
  launch(queue, name, slices == 1 ? attention_kernel<1> : attention_kernel<2>, config, op, plan, cache);
}

}  // namespace fresco::cuda::sm90
