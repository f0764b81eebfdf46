// How attention is shared out among blocks, on every card.
//
// The query heads of one KV head are packed together: query `q` of a segment is row `q / group`, head `q % group`. A
// canvas has too few queries to fill the card, so its keys are split among blocks too, and another kernel joins the
// parts.
#pragma once

#include <cuda_fp16.h>

#include <algorithm>

#include "backend/cuda/device/flash.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {

/// The channels whose sums fit a warp's registers.
constexpr int kWarpChannels = 256;

/// `blocks` is how many there are without splitting.
inline Splits plan_splits(Queue& queue, const Attention& op, int blocks) {
  constexpr int kMaxSplits = 16;
  Splits splits{.count = std::clamp(queue.multiprocessors() / blocks, 1, kMaxSplits)};
  if (splits.count > 1) {
    const int results = op.batch.shape.rows * op.heads * splits.count;
    splits.sums = queue.scratch<std::uint16_t>(area(results, op.head_size));
    splits.softmax = queue.scratch<float2>(results);
  }
  return splits;
}

/// A block's queries. The grid's y is the KV head, and its z the split.
class QueryTile {
 public:
  /// Each segment starts a tile of its own.
  __device__ QueryTile(const Attention& op, int index, int size) : op_(op) {
    for (int i = 0; i < op.batch.shape.segments && count_ == 0; ++i) {
      const int queries = op.batch.segments[i].length * op.group();
      segment_ = &op.batch.segments[i];
      first_ = index * size;
      count_ = max(0, min(size, queries - first_));
      index -= ceil_div(queries, size);
    }
  }

  [[nodiscard]] __device__ int count() const { return count_; }
  [[nodiscard]] __device__ KeyRange keys_of(int query) const {
    return visible_keys(*segment_, (first_ + query) / op_.group(), op_.window);
  }
  /// No key from here on has been written.
  [[nodiscard]] __device__ int valid_end() const { return keys_of(count_ - 1).end; }
  [[nodiscard]] __device__ std::size_t cache_offset(int key) const {
    return op_.cache_offset(*segment_, key, block_y());
  }

  /// Among the heads of all rows.
  [[nodiscard]] __device__ int head_of(int query) const {
    const int packed = first_ + query;
    return (segment_->first_row + packed / op_.group()) * op_.heads + block_y() * op_.group() + packed % op_.group();
  }

  /// This split's share, from a multiple of `granule`.
  [[nodiscard]] __device__ KeyRange own_keys(int granule, const Splits& splits) const {
    const int first = keys_of(0).begin / granule;
    const int count = ceil_div(valid_end(), granule) - first;
    const auto border = [&](int split) { return (first + count * split / splits.count) * granule; };
    return {border(block_z()), min(valid_end(), border(block_z() + 1))};
  }

  /// A warp's results, for the 16 queries from `first_query`.
  template <int Keys>
  __device__ void store(const FlashSums<kWarpChannels, Keys>& warp, int first_query, int first_channel,
                        const Splits& splits) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first_query + warp.own_query(half);
      const float mass = warp.total_mass(half);
      const float factor = mass == 0 ? 0 : 1 / mass;
      const int result = head_of(query) * splits.count + block_z();
      if (splits.count > 1 && query < count_ && first_channel + warp.own_channel(0) == 0)
        splits.softmax[result] = {warp.top[half], mass};
      std::uint16_t* out =
          (splits.count > 1 ? splits.sums : &op_.out->bits) + area(result, op_.head_size) + first_channel;
      const auto pair = [&](int eight) {
        const float2 value = warp.result(half, eight, factor);
        return splits.count > 1 ? pack_f16(value.x, value.y) : pack_bf16(value.x, value.y);
      };
#pragma unroll
      for (int i = 0; i < kWarpChannels / 8; i += 4) {
        const uint4 words = transpose_words({pair(i), pair(i + 1), pair(i + 2), pair(i + 3)});
        if (query < count_) reinterpret_cast<uint4*>(out)[i + lane_index() % 4] = words;
      }
    }
  }

 private:
  const Attention& op_;
  const Segment* segment_ = nullptr;
  int first_ = 0;
  int count_ = 0;
};

}  // namespace fresco::cuda::sm80
