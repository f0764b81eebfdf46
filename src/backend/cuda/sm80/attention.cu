// Flash attention on mma.sync over the paged KV cache, at head sizes 256 and 512. The masks and the softmax are fused,
// and the scores are never stored. device/query_tile.cuh says which queries and keys a block takes.
//
// Each of a block's eight warps keeps 16 queries and their outputs in registers, for one slice of 256 channels. At head
// size 512, two warps share their queries, and add up their partial scores through shared memory.
//
//   head size 256: 128 queries          head size 512: 64 queries
//   +--------+                          +--------+--------+
//   | warp 0 |  16 queries              | warp 0 | warp 1 |  16 queries
//   | warp 1 |                          | warp 2 | warp 3 |
//   |  ...   |                          |  ...   |  ...   |
//
// Keys come in tiles of 32. A tile's values load during Q Kᵀ, and the next tile's keys during P V. The kernel is bound
// by shared memory, because every warp reads each key and value.
#include "backend/cuda/device/attention_results.cuh"
#include "backend/cuda/launch/budgets.h"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm80/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileKeys = 32;
constexpr int kScoreTiles = kTileKeys / kMmaN;
static_assert(kPageTokens % kTileKeys == 0, "A tile of keys lies within one page.");

using Warp = FlashWarp<kSliceChannels, kTileKeys>;
static_assert(kRegistersOf<Warp> + kRegistersOf<Warp::Scores> < register_budget(kThreads));

template <int HeadSize>
struct Shared {
  static constexpr int kSlices = HeadSize / kSliceChannels;
  static constexpr int kTileQueries = kWarps / kSlices * kWarpQueries;
  static constexpr int kStride = HeadSize + kChunkBf16;  // The padding avoids bank conflicts.

  Bf16 keys[kTileKeys][kStride];
  Bf16 values[kTileKeys][kStride];
  float4 partial_scores[kSlices > 1 ? kWarps : 1][kScoreTiles][kWarpSize];
};
static_assert(kThreads == kAttentionBudget.threads && sizeof(Shared<512>) <= kAttentionBudget.shared_bytes);

__device__ uint4* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return memory;
}

template <int HeadSize>
__device__ int warp_first_channel() {
  return warp_index() % Shared<HeadSize>::kSlices * kSliceChannels;
}

template <int HeadSize>
__device__ int warp_first_query() {
  return warp_index() / Shared<HeadSize>::kSlices * kWarpQueries;
}

/// Starts to copy a tile of keys or values. Those from `valid_keys` on become zeros, because the page may hold a NaN
/// there from an earlier request.
template <int HeadSize>
__device__ void load_tile(Bf16 (*tile)[Shared<HeadSize>::kStride], const Bf16* from, int valid_keys) {
  constexpr int kHeadChunks = HeadSize / kChunkBf16;
  const int channel = thread_index() % kHeadChunks * kChunkBf16;
#pragma unroll
  for (int first_key = 0; first_key < kTileKeys; first_key += kThreads / kHeadChunks) {
    const int key = first_key + thread_index() / kHeadChunks;
    copy_async(&tile[key][channel], from + area(key, HeadSize) + channel, key < valid_keys);
  }
  commit_copies();
}

template <int HeadSize>
__device__ void main_loop(const Attention& op, const QueryTile& tile, KeyRange keys, Warp& warp) {
  constexpr bool kIsSliced = Shared<HeadSize>::kSlices > 1;
  constexpr int kStride = Shared<HeadSize>::kStride;
  auto& shared = *reinterpret_cast<Shared<HeadSize>*>(dynamic_shared());
  const int first_channel = warp_first_channel<HeadSize>();
  const bool is_idle = warp_first_query<HeadSize>() >= tile.count();  // Such a warp only helps to load.

  std::size_t cache_offset = tile.cache_offset(keys.begin);
  load_tile<HeadSize>(shared.keys, op.keys + cache_offset, keys.end - keys.begin);
  for (int key = keys.begin; key < keys.end; key += kTileKeys) {
    // S = Q Kᵀ, while the values load.
    await_block_copies();
    load_tile<HeadSize>(shared.values, op.values + cache_offset, keys.end - key);
    const int next_key = key + kTileKeys;
    if (next_key < keys.end) cache_offset = tile.cache_offset(next_key);
    Warp::Scores scores{};
    if (!is_idle) warp.compute_scores(&shared.keys[0][first_channel], kStride, scores);
    if constexpr (kIsSliced) {
#pragma unroll
      for (int n = 0; n < kScoreTiles; ++n) {
        const float* own = scores[n].values;
        shared.partial_scores[warp_index()][n][lane_index()] = {own[0], own[1], own[2], own[3]};
      }
    }

    // O += P V, while the next keys load.
    await_block_copies();
    if (next_key < keys.end) load_tile<HeadSize>(shared.keys, op.keys + cache_offset, keys.end - next_key);
    if (is_idle) continue;
    if constexpr (kIsSliced) {
      const int partner = warp_index() ^ 1;
#pragma unroll
      for (int n = 0; n < kScoreTiles; ++n) scores[n] = scores[n] + shared.partial_scores[partner][n][lane_index()];
    }
    warp.add_values(&shared.values[0][first_channel], kStride, warp.take_softmax(scores, key));
  }
}

template <int HeadSize>
__global__ void __launch_bounds__(kThreads)
    attention_kernel(const __grid_constant__ Attention op, const __grid_constant__ AttentionPlan plan) {
  const QueryTile tile(op, plan);
  const KeyRange keys = tile.count() > 0 ? tile.split_keys(kTileKeys) : KeyRange{};
  await_inputs();
  if (tile.count() == 0) return;

  const int first_channel = warp_first_channel<HeadSize>();
  const int first_query = warp_first_query<HeadSize>();
  Warp warp;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = first_query + Warp::own_query(half);
    if (query >= tile.count()) continue;
    warp.visible[half] = tile.keys_of(query);
    warp.load_query(half, plan.queries + area(tile.head_index(query), HeadSize) + first_channel);
  }
  main_loop<HeadSize>(op, tile, keys, warp);
  const AttentionResults results{
      .op = op, .plan = plan, .tile = tile, .slices = Shared<HeadSize>::kSlices, .warps = kWarps};
  static_assert(kWarps * sizeof(ResultStaging) <= sizeof(Shared<HeadSize>));
  __syncthreads();  // The keys and values have been read.
  results.store(warp, first_query, first_channel / kSliceChannels,
                reinterpret_cast<ResultStaging*>(dynamic_shared())[warp_index()]);
}

template <int HeadSize>
void launch_attention(Queue& queue, const Attention& op, const Bf16* queries) {
  static_assert(Shared<HeadSize>::kTileQueries * Shared<HeadSize>::kSlices == kBlockResults);
  AttentionPlan plan{.queries = queries, .tile_queries = Divisor(Shared<HeadSize>::kTileQueries)};
  const dim3 blocks(finish_plan(queue, op, plan));
  const char* name = op.window > 0 ? "attention.sliding" : "attention.global";
  launch(queue, name, attention_kernel<HeadSize>, {blocks, kThreads, sizeof(Shared<HeadSize>)}, op, plan);
}

}  // namespace

void attention(Queue& queue, const Attention& op, const Bf16* queries) {
  (op.head_size == 256 ? launch_attention<256> : launch_attention<512>)(queue, op, queries);
}

}  // namespace fresco::cuda::sm80
