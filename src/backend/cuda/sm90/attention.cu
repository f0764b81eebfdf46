// Flash attention on wgmma over the paged KV cache, at head sizes 256 and 512. The masks and the softmax are fused, and
// the scores are never stored. It is bound by the tensor cores. device/query_tile.cuh says which queries and keys a
// block takes.
//
// A block takes 128 queries, for one slice of 256 channels. Its keys and values come one KV page of 64 at a time:
//
//                     +--TMA--> 2 stages of keys ----+-> consumer warpgroup 0: the outputs of 64 queries
//   producer thread --+                              |
//                     +--TMA--> 2 stages of values --+-> consumer warpgroup 1: the outputs of 64 queries
//
// At head size 512, two blocks form a cluster, and each takes one slice. Neither then reads more from L2 than at 256.
// Each warp sends its partial scores straight into the shared memory of the other block, its peer.
#include "backend/cuda/device/query_tile.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {
namespace {

constexpr int kConsumerWarpgroups = 2;
constexpr int kConsumerWarps = kConsumerWarpgroups * kWarpgroupWarps;
constexpr int kProducerThread = kConsumerWarpgroups * kWarpgroupThreads;
constexpr int kThreads = kProducerThread + kWarpgroupThreads;
constexpr int kTileQueries = kConsumerWarps * kWarpQueries;
constexpr int kStages = 2;
constexpr int kScoreTiles = kPageTokens / kMmaN;

using Warp = FlashState<kSliceChannels, kPageTokens>;

constexpr int kProducerRegisters = 24;
constexpr int kConsumerRegisters = 240;
using Registers = RegisterSplit<kThreads, kProducerRegisters, kConsumerRegisters>;
static_assert(kRegistersOf<Warp> + 2 * kRegistersOf<Warp::Scores> < kConsumerRegisters,
              "A warp holds its outputs and the scores of two pages.");

constexpr int kBoxes = kSliceChannels / kBoxColumns;
constexpr int kBoxRowChunks = kBoxRowBytes / kChunkBytes;
constexpr int kBoxBytes = kPageTokens * kBoxRowBytes;
static_assert(kPageTokens == kWgmmaM, "A warpgroup's queries have the shape of a page.");
static_assert(kBoxes * kBoxRowChunks == kWarpSize, "Each lane takes one chunk of a query or a value.");

/// One slice of 64 queries, keys or values, as TMA's swizzled boxes.
struct Tile {
  uint4 chunks[kBoxes][kPageTokens][kBoxRowChunks];
};

struct RingBarriers {
  Barrier full[kStages];
  Barrier empty[kStages];
};

struct Shared {
  Tile queries[kConsumerWarpgroups];
  Tile keys[kStages];
  Tile values[kStages];
  float4 peer_scores[kConsumerWarps][kScoreTiles][kWarpSize];
  RingBarriers key_barriers;
  RingBarriers value_barriers;
  Barrier scores_received[kConsumerWarps];  ///< This block's `peer_scores` are full.
  Barrier scores_consumed[kConsumerWarps];  ///< The peer's `peer_scores` are empty.
};
static_assert(sizeof(Shared) <= kHopperSharedBytes);

/// One layer's KV cache, as matrices with a row for each page, KV head and token.
struct CacheMaps {
  CUtensorMap keys;
  CUtensorMap values;
};

template <int Slices>
__device__ int first_channel() {
  return block_x() % Slices * kSliceChannels;
}

template <int Slices>
__device__ void produce(const CacheMaps& cache, const QueryTile& tile, KeyRange keys, Shared& shared) {
  constexpr int kHeadSize = Slices * kSliceChannels;
  RingCursor<kStages> cursor;
  for (int key = keys.begin; key < keys.end; key += kPageTokens, cursor.advance()) {
    const auto row = static_cast<int>(tile.cache_offset(key) / kHeadSize);
    const auto load_page = [&](const CUtensorMap& map, Tile* stages, RingBarriers& barriers) {
      barriers.empty[cursor.stage].wait_for_previous(cursor.parity);
      barriers.full[cursor.stage].arrive_expecting(sizeof(Tile));
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const int column = first_channel<Slices>() + box * kBoxColumns;
        tma_copy_box(stages[cursor.stage].chunks[box], map, row, column, barriers.full[cursor.stage]);
      }
    };
    load_page(cache.keys, shared.keys, shared.key_barriers);
    load_page(cache.values, shared.values, shared.value_barriers);
  }
}

/// Makes the warpgroup's ordinary writes to shared memory visible to its wgmmas.
__device__ void publish_to_wgmma() {
  fence_async_proxy();
  sync_named_barrier(warp_index() / kWarpgroupWarps, kWarpgroupThreads);
}

/// The queries are scattered over rows and heads, so each warp copies its own, and swizzles them as TMA would. Past the
/// tile's end, the last query is repeated.
template <int Slices>
__device__ void load_queries(const Attention& op, const QueryTile& tile, Tile& queries) {
  const int first_query = warp_index() * kWarpQueries;
  // Lane `i` works out where query `i` lies.
  const int own_head = tile.head_index(min(first_query + lane_index() % kWarpQueries, tile.count() - 1));
#pragma unroll
  for (int i = 0; i < kWarpQueries; ++i) {
    const int head = __shfl_sync(kAllLanes, own_head, i);
    const Bf16* query = op.out + area(head, Slices * kSliceChannels) + first_channel<Slices>();
    const int box = lane_index() / kBoxRowChunks;
    const int row = (first_query + i) % kWgmmaM;
    const int swizzled_chunk = (lane_index() ^ i) % kBoxRowChunks;
    copy_async(&queries.chunks[box][row][swizzled_chunk], query + kChunkBf16 * lane_index());
  }
  await_thread_copies();
  publish_to_wgmma();
}

/// Starts S = Q Kᵀ.
__device__ void start_scores(const Tile& queries, const Tile& keys, Warp::Scores& scores) {
  constexpr int kBoxSteps = kBoxColumns / kMmaK;
  const MatrixDescriptor a = describe_matrix<kBoxRowBytes>(&queries);
  const MatrixDescriptor b = describe_matrix<kBoxRowBytes>(&keys);
  fence_registers(scores);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kSliceChannels / kMmaK; ++step) {
    const int offset = descriptor_offset(step / kBoxSteps * kBoxBytes + step % kBoxSteps * kMmaKBytes);
    wgmma<kPageTokens>(scores, a + offset, b + offset);
  }
  wgmma_commit();
}

__device__ int peer() { return (block_x() % 2) ^ 1; }

/// Sends a page's partial scores to the peer, and gets ready to receive the peer's.
__device__ void send_scores(Shared& shared, int page, const Warp::Scores& scores) {
  auto& mailbox = shared.peer_scores[warp_index()];
  Barrier& received = shared.scores_received[warp_index()];
  if (lane_index() == 0) received.arrive_expecting(sizeof mailbox);
  shared.scores_consumed[warp_index()].wait_for_previous(page % 2);
#pragma unroll
  for (int n = 0; n < kScoreTiles; ++n) store_in_block(peer(), &mailbox[n][lane_index()], scores[n], received);
}

/// Afterwards both blocks have the same, whole scores.
__device__ void add_peer_scores(Shared& shared, int page, bool is_last, Warp::Scores& scores) {
  const auto& mailbox = shared.peer_scores[warp_index()];
  shared.scores_received[warp_index()].wait(page % 2);
#pragma unroll
  for (int n = 0; n < kScoreTiles; ++n) scores[n] = scores[n] + mailbox[n][lane_index()];
  fence_registers(scores);
  __syncwarp();
  // After the last page the peer may have ended, and its shared memory must not be touched.
  if (lane_index() == 0 && !is_last) shared.scores_consumed[warp_index()].arrive_in_block(peer());
}

/// The end of a page may hold a NaN from an earlier request, which a probability of zero would not hide. Both
/// warpgroups clear it, so that neither has to wait for the other.
__device__ void clear_values_from(int first_key, Tile& values) {
  for (int key = first_key + warp_index() % kWarpgroupWarps; key < kPageTokens; key += kWarpgroupWarps) {
    values.chunks[lane_index() / kBoxRowChunks][key][lane_index() % kBoxRowChunks] = {};
  }
  publish_to_wgmma();
}

/// O += P V.
__device__ void add_values(const Warp::Scores& exps, const Tile& values, Warp& warp) {
  constexpr int kSteps = kPageTokens / kMmaK;
  Fragment a[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) a[step] = Warp::as_a_operand(exps, step);
  const MatrixDescriptor b = describe_matrix<kBoxRowBytes>(&values, kBoxBytes);
  fence_registers(a);
  fence_registers(warp.outputs);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int offset = step * descriptor_offset(kMmaK * kBoxRowBytes);
    wgmma<kSliceChannels, BOperand::bf16_transposed>(warp.outputs, a[step], b + offset);
  }
  wgmma_commit();
  wgmma_wait();
  fence_registers(warp.outputs);
}

template <int Slices>
__device__ void consume(const Attention& op, const KeySplits& splits, const QueryTile& tile, KeyRange keys,
                        Shared& shared) {
  const int first_query = warp_index() * kWarpQueries;
  const int valid_end = tile.valid_end();
  Tile& queries = shared.queries[warpgroup_index()];
  load_queries<Slices>(op, tile, queries);
  Warp warp;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = min(first_query + Warp::own_query(half), tile.count() - 1);
    warp.visible[half] = tile.keys_of(query);
  }

  // The loop is software-pipelined. The next page's Q Kᵀ runs during this page's softmax, and its partial scores travel
  // to the peer during this page's P V. Pages are counted from the first of this block's keys.
  const int pages = ceil_div(keys.end - keys.begin, kPageTokens);
  Warp::Scores next_scores{};
  const auto start_next_scores = [&](int page) {
#pragma unroll
    for (Accumulator& n_tile : next_scores) n_tile = {};
    shared.key_barriers.full[page % kStages].wait(page / kStages % 2);
    start_scores(queries, shared.keys[page % kStages], next_scores);
  };
  const auto finish_next_scores = [&](int page) {
    wgmma_wait();
    fence_registers(next_scores);
    if (lane_index() == 0) shared.key_barriers.empty[page % kStages].arrive();
    if constexpr (Slices > 1) send_scores(shared, page, next_scores);
  };
  const auto attend_to_page = [&]<bool IsLast>(int page) {
    const int first_key = keys.begin + page * kPageTokens;
    Warp::Scores scores;
    memcpy(scores, next_scores, sizeof scores);
    if constexpr (Slices > 1) add_peer_scores(shared, page, IsLast, scores);
    fence_registers(scores);

    if constexpr (!IsLast) start_next_scores(page + 1);
    warp.update_softmax(scores, first_key);
    if constexpr (!IsLast) finish_next_scores(page + 1);

    shared.value_barriers.full[page % kStages].wait(page / kStages % 2);
    if (IsLast && valid_end - first_key < kPageTokens) {
      clear_values_from(valid_end - first_key, shared.values[page % kStages]);
    }
    add_values(scores, shared.values[page % kStages], warp);
    if (lane_index() == 0) shared.value_barriers.empty[page % kStages].arrive();
  };
  if (pages > 0) {
    start_next_scores(0);
    finish_next_scores(0);
    for (int page = 0; page < pages - 1; ++page) attend_to_page.template operator()<false>(page);
    attend_to_page.template operator()<true>(pages - 1);
  }
  tile.store(warp, first_query, first_channel<Slices>(), splits);
}

__device__ void init_barriers(Shared& shared) {
  static_assert(2 * kStages <= kConsumerWarps, "The same threads initialise both kinds of barrier.");
  if (const int i = thread_index(); i < kConsumerWarps) {
    shared.scores_received[i].init(1);
    shared.scores_consumed[i].init(1);
    if (i < 2 * kStages) {
      RingBarriers& barriers = i % 2 == 0 ? shared.key_barriers : shared.value_barriers;
      barriers.full[i / 2].init(1);
      barriers.empty[i / 2].init(kConsumerWarps);
    }
    fence_async_proxy();
  }
}

/// The grid is [query tiles times slices][KV heads][splits].
template <int Slices>
__global__ void __launch_bounds__(kThreads, 1)
    attention_kernel(const __grid_constant__ Attention op, const KeySplits splits,
                     const __grid_constant__ CacheMaps cache) {
  extern __shared__ __align__(kSwizzleAlignment) uint4 memory[];
  auto& shared = *reinterpret_cast<Shared*>(memory);
  init_barriers(shared);
  if (thread_index() == kProducerThread) {
    prefetch_tensor_map(cache.keys);
    prefetch_tensor_map(cache.values);
  }
  sync_cluster();

  // In a prefill the last query tiles see the most keys, so they go first.
  const int tile_index = (block_count_x() - 1 - block_x()) / Slices;
  const QueryTile tile(op, tile_index, kTileQueries);
  const KeyRange keys = tile.count() > 0 ? tile.split_keys(kPageTokens, splits) : KeyRange{};
  await_inputs();
  if (tile.count() == 0) return;

  if (warpgroup_index() == kConsumerWarpgroups) {
    Registers::become_producer();
    if (thread_index() % kWarpgroupThreads == 0) produce<Slices>(cache, tile, keys, shared);
  } else {
    Registers::become_consumer();
    consume<Slices>(op, splits, tile, keys, shared);
  }
}

}  // namespace

KeySplits attention(Queue& queue, const Attention& op) {
  const int slices = op.head_size / kSliceChannels;
  const QueryTileCount tiles(op, kTileQueries);
  const KeySplits splits = plan_key_splits(queue, op, tiles.at_least * slices * op.kv_heads);

  // The operation does not say how large the cache is. Any bound will do, because only pages that exist are copied.
  constexpr std::size_t kCacheRows = 1U << 30U;
  const CacheMaps cache{.keys = make_tensor_map(op.keys, kCacheRows, op.head_size, kPageTokens),
                        .values = make_tensor_map(op.values, kCacheRows, op.head_size, kPageTokens)};

  const LaunchConfig config{.blocks = dim3(tiles.at_most * slices, op.kv_heads, splits.count),
                            .threads = kThreads,
                            .shared_bytes = sizeof(Shared),
                            .cluster_blocks = slices};
  const char* name = op.window > 0 ? "attention.sliding" : "attention.global";
  launch(queue, name, slices == 1 ? attention_kernel<1> : attention_kernel<2>, config, op, splits, cache);
  return splits;
}

}  // namespace fresco::cuda::sm90
