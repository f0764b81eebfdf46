// Flash attention on tensor cores, at head sizes 256 and 512, over a paged cache.
//
// The query heads that share a KV head are packed together: query `q` of a segment is row `q / group`, head `q %
// group`. A warp keeps 16 queries and their sums in registers, for 256 channels, which is all that fits. At head size
// 512 two warps share those queries, each with half of the channels, and add their partial scores.
//
// Keys come 32 at a time. Values load during the scores' product, and the next keys during the values'. A canvas has
// too few queries to fill the card, so its keys are split among blocks, and a second kernel joins the parts. Speed is
// bound by shared memory: every warp reads each key and value.
#include <cuda_fp16.h>

#include <algorithm>

#include "backend/cuda/sm80/flash.cuh"
#include "backend/cuda/sm80/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpChannels = 256;
constexpr int kTileKeys = 32;
constexpr int kMaxSplits = 16;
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

/// Each split's result for each row and head: its normalised sums, its top score and its mass.
struct Splits {
  int count;
  __half* sums;  // normed values are small, so half precision holds their means better than bf16
  float2* softmax;
};

struct QueryTile {
  const Segment* segment;
  int first;
  int count;
};

__device__ QueryTile find_tile(const Attention& op, int tile, int tile_queries) {
  for (int index = 0; index < op.batch.shape.segments; ++index) {
    const int queries = op.batch.segments[index].length * op.group();
    const int first = tile * tile_queries;
    if (first < queries) return {&op.batch.segments[index], first, min(tile_queries, queries - first)};
    tile -= ceil_div(queries, tile_queries);
  }
  return {};
}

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

/// Takes in the keys from `first_key` up to `end_key`. None from `valid_end` on has been written.
template <int HeadSize>
__device__ void walk_keys(const Attention& op, const Segment& segment, int first_key, int end_key, int valid_end,
                          Warp& warp) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<Shared<HeadSize>*>(memory);
  constexpr int kSlices = Shared<HeadSize>::kSlices;
  const int first_channel = warp_index() % kSlices * kWarpChannels;
  if (first_key >= end_key) return;

  std::size_t entry = op.cache_offset(segment, first_key, block_y());
  load_tile<HeadSize>(shared.keys, op.keys + entry, valid_end - first_key);
  for (int key = first_key; key < end_key; key += kTileKeys) {
    await_copies<0>();
    load_tile<HeadSize>(shared.values, op.values + entry, valid_end - key);
    const int next_key = key + kTileKeys;
    if (next_key < end_key) entry = op.cache_offset(segment, next_key, block_y());
    Warp::Scores scores{};
    warp.score(&shared.keys[0][first_channel], Shared<HeadSize>::kStride, scores);
    if constexpr (kSlices > 1) {
#pragma unroll
      for (int i = 0; i < kTileKeys / 8; ++i) {
        const float* own = scores[i].values;
        shared.scores[warp_index()][i][lane_index()] = {own[0], own[1], own[2], own[3]};
      }
    }

    await_copies<0>();
    if (next_key < end_key) load_tile<HeadSize>(shared.keys, op.keys + entry, valid_end - next_key);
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
__global__ void __launch_bounds__(kThreads) attend_kernel(const Attention op, const Splits splits) {
  constexpr int kSlices = Shared<HeadSize>::kSlices;
  await_inputs();
  const QueryTile tile = find_tile(op, block_x(), Shared<HeadSize>::kQueries);
  if (tile.segment == nullptr) return;
  const Segment& segment = *tile.segment;
  const int first_channel = warp_index() % kSlices * kWarpChannels;
  const auto own_query = [&](int half) { return warp_index() / kSlices * kWarpQueries + Warp::own_query(half); };
  const auto keys_of = [&](int query) { return visible_keys(segment, (tile.first + query) / op.group(), op.window); };
  const auto head_of = [&](int query) {  // among the heads of all rows
    const int packed = tile.first + query;
    return (segment.first_row + packed / op.group()) * op.heads + block_y() * op.group() + packed % op.group();
  };

  Warp warp;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (own_query(half) >= tile.count) continue;
    warp.visible[half] = keys_of(own_query(half));
    warp.load_query(half, op.out + area(head_of(own_query(half)), HeadSize) + first_channel);
  }

  const int valid_end = keys_of(tile.count - 1).end;
  const int first_tile = keys_of(0).begin / kTileKeys;
  const int split_tiles = ceil_div(ceil_div(valid_end, kTileKeys) - first_tile, splits.count);
  const int first_key = (first_tile + block_z() * split_tiles) * kTileKeys;
  walk_keys<HeadSize>(op, segment, first_key, min(valid_end, first_key + split_tiles * kTileKeys), valid_end, warp);

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float mass = warp.total_mass(half);
    if (own_query(half) >= tile.count) continue;
    const float factor = mass == 0 ? 0 : 1 / mass;
    const int result = head_of(own_query(half)) * splits.count + block_z();
    if (splits.count > 1 && first_channel + Warp::own_channel(0) == 0) splits.softmax[result] = {warp.top[half], mass};
#pragma unroll
    for (int i = 0; i < kWarpChannels / 8; ++i) {
      const std::size_t at = area(result, HeadSize) + first_channel + Warp::own_channel(i);
      if (splits.count > 1) {
        *reinterpret_cast<__half2*>(splits.sums + at) = __float22half2_rn(warp.result(half, i, factor));
      } else {
        store2(op.out + at, warp.result(half, i, factor));
      }
    }
  }
}

/// Blocks: rows, and pieces of a row with four channels to a thread.
__global__ void join_splits_kernel(const Attention op, const Splits splits) {
  await_inputs();
  const int column = 4 * (block_y() * thread_count() + thread_index());
  if (op.batch.rows[block_x()].segment == kPadding || column >= op.heads * op.head_size) return;
  const int head = block_x() * op.heads + column / op.head_size;
  const int channel = column % op.head_size;
  float top = kNoScore;
  float mass = 0;
  float4 sum{};
#pragma unroll 4
  for (int result = head * splits.count; result < (head + 1) * splits.count; ++result) {
    const auto [split_top, split_mass] = splits.softmax[result];
    const auto* pairs = reinterpret_cast<const __half2*>(splits.sums + area(result, op.head_size) + channel);
    const float2 low = __half22float2(pairs[0]);
    const float2 high = __half22float2(pairs[1]);
    const float new_top = fmaxf(top, split_top);
    const float rescale = __expf(top - new_top);
    const float weight = split_mass * __expf(split_top - new_top);
    sum = sum * rescale + float4{low.x, low.y, high.x, high.y} * weight;
    mass = mass * rescale + weight;
    top = new_top;
  }
  store4(op.out + area(head, op.head_size) + channel, sum * (1 / mass));
}

template <int HeadSize>
void attend_at(Queue& queue, const Attention& op) {
  const BatchShape& shape = op.batch.shape;
  const int tiles = ceil_div(shape.rows * op.group(), Shared<HeadSize>::kQueries);
  Splits splits{.count = std::clamp(queue.multiprocessors() / (tiles * op.kv_heads), 1, kMaxSplits)};
  if (splits.count > 1) {
    const int results = shape.rows * op.heads * splits.count;
    splits.sums = queue.scratch<__half>(area(results, HeadSize));
    splits.softmax = queue.scratch<float2>(results);
  }
  // Each segment starts a tile of its own.
  launch(queue, op.window > 0 ? "attention.sliding" : "attention.global", attend_kernel<HeadSize>,
         {dim3(tiles + shape.segments - 1, op.kv_heads, splits.count), kThreads, sizeof(Shared<HeadSize>)}, op, splits);
  if (splits.count > 1) {
    launch(queue, "attention.join", join_splits_kernel,
           {dim3(shape.rows, ceil_div(op.heads * HeadSize / 4, kThreads)), kThreads}, op, splits);
  }
}

}  // namespace

void attend(Queue& queue, const Attention& op) {
  if (op.head_size == 256) {
    attend_at<256>(queue, op);
  } else {
    attend_at<512>(queue, op);
  }
}

}  // namespace fresco::cuda::sm80
