// Flash attention on mma.sync, at head sizes 256 and 512, over a paged cache.
//
// A warp keeps 16 queries and their sums in registers, for 256 channels. At head size 512 two warps share those
// queries, each with half of the channels, and add their partial scores.
//
// Keys come 32 at a time. Values load during the scores' product, and the next keys during the values'. Speed is bound
// by shared memory: every warp reads each key and value.
#include "backend/cuda/device/query_tile.cuh"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

constexpr int kTileKeys = 32;
constexpr int kJoinThreads = 1024;
static_assert(kPageTokens % kTileKeys == 0, "a tile lies within one page");

template <int HeadSize>
struct Shared {
  static constexpr int kSlices = HeadSize / kWarpChannels;
  static constexpr int kQueries = kWarps / kSlices * kWarpQueries;
  static constexpr int kStride = HeadSize + kChunk;  // shifts each row to other banks

  Bf16 keys[kTileKeys][kStride];
  Bf16 values[kTileKeys][kStride];
  float4 scores[kSlices > 1 ? kWarps : 1][kTileKeys / 8][kWarpSize];
};

/// Rows from `valid` on become zeros: the page may hold a NaN there from an earlier request.
template <int HeadSize>
__device__ void load_tile(Bf16 (*tile)[Shared<HeadSize>::kStride], const Bf16* from, int valid) {
  constexpr int kRowChunks = HeadSize / kChunk;
  const int channel = thread_index() % kRowChunks * kChunk;
#pragma unroll
  for (int step = 0; step < kTileKeys; step += kThreads / kRowChunks) {
    const int key = step + thread_index() / kRowChunks;
    copy_async(&tile[key][channel], from + area(key, HeadSize) + channel, key < valid);
  }
  commit_copies();
}

using Warp = FlashWarp<kWarpChannels, kTileKeys>;

template <int HeadSize>
__device__ void walk_keys(const Attention& op, const QueryTile& tile, KeyRange keys, Warp& warp) {
  const auto [first_key, end_key] = keys;
  const int valid_end = tile.valid_end();
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared<HeadSize>*>(memory);
  constexpr int kSlices = Shared<HeadSize>::kSlices;
  const int first_channel = warp_index() % kSlices * kWarpChannels;
  if (first_key >= end_key) return;
  const bool idle = warp_index() / kSlices * kWarpQueries >= tile.count();  // it only helps to load

  std::size_t entry = tile.cache_offset(first_key);
  load_tile<HeadSize>(shared.keys, op.keys + entry, valid_end - first_key);
  for (int key = first_key; key < end_key; key += kTileKeys) {
    await_copies<0>();
    load_tile<HeadSize>(shared.values, op.values + entry, valid_end - key);
    const int next_key = key + kTileKeys;
    if (next_key < end_key) entry = tile.cache_offset(next_key);
    Warp::Scores scores{};
    if (!idle) warp.score(&shared.keys[0][first_channel], Shared<HeadSize>::kStride, scores);
    if constexpr (kSlices > 1) {
#pragma unroll
      for (int i = 0; i < kTileKeys / 8; ++i) {
        const float* own = scores[i].values;
        shared.scores[warp_index()][i][lane_index()] = {own[0], own[1], own[2], own[3]};
      }
    }

    await_copies<0>();
    if (next_key < end_key) load_tile<HeadSize>(shared.keys, op.keys + entry, valid_end - next_key);
    if (idle) continue;
    if constexpr (kSlices > 1) {
#pragma unroll
      for (int i = 0; i < kTileKeys / 8; ++i) {
        const float* own = scores[i].values;
        const float4 other = shared.scores[warp_index() ^ 1][i][lane_index()];
        scores[i] = {{own[0] + other.x, own[1] + other.y, own[2] + other.z, own[3] + other.w}};
      }
    }
    warp.continue_softmax(scores, key);
    warp.add_values(&shared.values[0][first_channel], Shared<HeadSize>::kStride, scores);
  }
}

/// Blocks: query tiles, KV heads, splits.
template <int HeadSize>
__global__ void __launch_bounds__(kThreads) attend_kernel(const __grid_constant__ Attention op, const Splits splits) {
  constexpr int kSlices = Shared<HeadSize>::kSlices;
  const QueryTile tile(op, block_x(), Shared<HeadSize>::kQueries);
  const KeyRange keys = tile.count() > 0 ? tile.own_keys(kTileKeys, splits) : KeyRange{};
  await_inputs();
  if (tile.count() == 0) return;
  const int first_channel = warp_index() % kSlices * kWarpChannels;
  const int first_query = warp_index() / kSlices * kWarpQueries;
  Warp warp;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = first_query + Warp::own_query(half);
    if (query >= tile.count()) continue;
    warp.visible[half] = tile.keys_of(query);
    warp.load_query(half, op.out + area(tile.head_of(query), HeadSize) + first_channel);
  }
  walk_keys<HeadSize>(op, tile, keys, warp);
  if (first_query < tile.count()) tile.store(warp, first_query, first_channel, splits);
}

/// Four channels, counted over all heads of all rows. `AtOnce` splits are loaded together.
template <int AtOnce>
__device__ float4 join(const Attention& op, const Splits& splits, std::size_t column) {
  const auto head = static_cast<int>(column >> (op.head_size == 256 ? 8 : 9));
  const auto channel = static_cast<int>(column & (op.head_size - 1));
  float top = kNoScore;
  float mass = 0;
  float4 sum{};
  for (int first = 0; first < splits.count; first += AtOnce) {
    float2 softmax[AtOnce];
    uint2 pairs[AtOnce];
    float new_top = top;
#pragma unroll
    for (int i = 0; i < AtOnce; ++i) {
      const int result = head * splits.count + min(first + i, splits.count - 1);
      softmax[i] = splits.softmax[result];
      pairs[i] = *reinterpret_cast<const uint2*>(splits.sums + area(result, op.head_size) + channel);
      new_top = fmaxf(new_top, softmax[i].x);
    }
    const float rescale = __expf(top - new_top);
    sum = sum * rescale;
    mass *= rescale;
    top = new_top;
#pragma unroll
    for (int i = 0; i < AtOnce; ++i) {
      const float2 low = __half22float2(reinterpret_cast<const __half2&>(pairs[i].x));
      const float2 high = __half22float2(reinterpret_cast<const __half2&>(pairs[i].y));
      const float weight = first + i < splits.count ? softmax[i].y * __expf(softmax[i].x - top) : 0;
      sum = sum + float4{low.x, low.y, high.x, high.y} * weight;
      mass += weight;
    }
  }
  return sum * (1 / mass);
}

/// Blocks: rows. For FP8, a thread keeps its last channels, and reads any others back.
template <int AtOnce>
__global__ void __launch_bounds__(kJoinThreads, AtOnce <= 2 ? 2 : 1)
    join_splits_kernel(const Attention op, const Splits splits) {
  const bool padding = op.batch.rows[block_x()].segment == kPadding;
  await_inputs();
  if (padding) return;
  const std::size_t first = area(block_x(), op.heads * op.head_size) + 4 * thread_index();
  const std::size_t end = area(block_x() + 1, op.heads * op.head_size);
  float4 last{};
  float top = 0;
  for (std::size_t at = first; at < end; at += 4 * kJoinThreads) {
    last = join<AtOnce>(op, splits, at);
    top = fmaxf(top, peak(last));
    if (op.fp8_out.codes == nullptr || at + 4 * kJoinThreads < end) store4(op.out + at, last);
  }
  if (op.fp8_out.codes == nullptr) return;
  const float scale = e4m3_scale(across_block(top, Max{}));
  if (thread_index() == 0) op.fp8_out.scales[block_x()] = scale;
  for (std::size_t at = first; at < end; at += 4 * kJoinThreads) {
    store4(op.fp8_out.codes + at, (at + 4 * kJoinThreads < end ? load4(op.out + at) : last) * (1 / scale));
  }
}

template <int HeadSize>
Splits attend_at(Queue& queue, const Attention& op) {
  const int tiles = ceil_div(op.batch.shape.rows * op.group(), Shared<HeadSize>::kQueries);
  const Splits splits = plan_splits(queue, op, std::max(tiles, op.batch.shape.segments) * op.kv_heads);
  launch(queue, op.window > 0 ? "attention.sliding" : "attention.global", attend_kernel<HeadSize>,
         {dim3(tiles + op.batch.shape.segments - 1, op.kv_heads, splits.count), kThreads, sizeof(Shared<HeadSize>)}, op,
         splits);
  return splits;
}

}  // namespace

Splits attend(Queue& queue, const Attention& op) {
  return op.head_size == 256 ? attend_at<256>(queue, op) : attend_at<512>(queue, op);
}

void join_splits(Queue& queue, const Attention& op, const Splits& splits) {
  launch(queue, "attention.join", splits.count <= 4 ? join_splits_kernel<2> : join_splits_kernel<8>,
         {dim3(op.batch.shape.rows), kJoinThreads}, op, splits);
}

}  // namespace fresco::cuda::sm80
