// Which queries and keys a block of the attention kernels takes, and where its results go.
//
// The query heads that share a KV head are packed into one tile, so that each key is read once for all of them. With
// `group` query heads for each KV head, query `q` of a segment is its row `q / group` and head `q % group`.
//
// The grid's x gives the query tile, its y the KV head, and its z the split of the keys (see launch/key_splits.h).
#pragma once

#include "backend/cuda/device/flash.cuh"
#include "backend/cuda/launch/key_splits.h"

namespace fresco::cuda {

/// The most channels whose outputs fit a warp's registers. A larger head is cut into slices of this size.
constexpr int kSliceChannels = 256;

/// How many query tiles a batch needs for each KV head.
struct QueryTileCount {
  int at_least;  ///< For choosing the splits.
  int at_most;   ///< For the grid. Each segment starts a new tile, and the host knows only the batch's shape.

  QueryTileCount(const Attention& op, int tile_queries) {
    const int if_contiguous = ceil_div(op.batch.shape.rows * op.group(), tile_queries);
    at_least = std::max(if_contiguous, op.batch.shape.segments);
    at_most = if_contiguous + op.batch.shape.segments - 1;
  }
};

class QueryTile {
 public:
  /// Finds the segment of tile `index`. A tile past the last segment is empty.
  __device__ QueryTile(const Attention& op, int index, int tile_queries) : op_(op) {
    for (int i = 0; i < op.batch.shape.segments && count_ == 0; ++i) {
      const int queries = op.batch.segments[i].length * op.group();
      segment_ = &op.batch.segments[i];
      first_ = index * tile_queries;
      count_ = max(0, min(tile_queries, queries - first_));
      index -= ceil_div(queries, tile_queries);
    }
  }

  [[nodiscard]] __device__ int count() const { return count_; }

  [[nodiscard]] __device__ KeyRange keys_of(int query) const {
    return visible_keys(*segment_, (first_ + query) / op_.group(), op_.window);
  }

  /// No query of the tile sees a key from here on, and the cache may hold anything there.
  [[nodiscard]] __device__ int valid_end() const { return keys_of(count_ - 1).end; }

  [[nodiscard]] __device__ std::size_t cache_offset(int key) const {
    return op_.cache_offset(*segment_, key, block_y());
  }

  /// The query's index in [row][head].
  [[nodiscard]] __device__ int head_index(int query) const {
    const int in_segment = first_ + query;
    const int row = segment_->first_row + in_segment / op_.group();
    return row * op_.heads + block_y() * op_.group() + in_segment % op_.group();
  }

  /// The keys of this block's split. They start at a multiple of `tile_keys`.
  [[nodiscard]] __device__ KeyRange split_keys(int tile_keys, const KeySplits& splits) const {
    const int first_tile = keys_of(0).begin / tile_keys;
    const int tiles = ceil_div(valid_end(), tile_keys) - first_tile;
    const auto start_of = [&](int split) { return (first_tile + tiles * split / splits.count) * tile_keys; };
    return {start_of(block_z()), min(valid_end(), start_of(block_z() + 1))};
  }

  /// Normalises and stores a warp's outputs: as attention's result in bf16, or as one split's partial result in fp16.
  template <int TileKeys>
  __device__ void store(const FlashState<kSliceChannels, TileKeys>& warp, int first_query, int first_channel,
                        const KeySplits& splits) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = first_query + warp.own_query(half);
      const float denominator = warp.denominator(half);
      const float factor = denominator == 0 ? 0 : 1 / denominator;  // A query may see none of a split's keys.
      const int result = head_index(query) * splits.count + block_z();
      // Of the lanes that share a query, the one that holds channel 0 stores its softmax.
      if (splits.count > 1 && query < count_ && first_channel + warp.own_column(0) == 0) {
        splits.softmax[result] = {warp.max_score[half], denominator};
      }

      std::uint16_t* results = splits.count > 1 ? splits.outputs : &op_.out->bits;
      std::uint16_t* out = results + area(result, op_.head_size) + first_channel;
      const auto pair = [&](int n) {
        const float2 value = warp.scaled_output(half, n, factor);
        return splits.count > 1 ? to_f16x2(value.x, value.y) : to_bf16x2(value.x, value.y);
      };
      // After a transpose, each lane of a quad has a whole N tile, which is one 16-byte store.
#pragma unroll
      for (int n = 0; n < kSliceChannels / kMmaN; n += kQuadLanes) {
        const uint4 channels = quad_transpose({pair(n), pair(n + 1), pair(n + 2), pair(n + 3)});
        if (query < count_) reinterpret_cast<uint4*>(out)[n + lane_index() % kQuadLanes] = channels;
      }
    }
  }

 private:
  const Attention& op_;
  const Segment* segment_ = nullptr;
  int first_ = 0;  // Among the segment's queries.
  int count_ = 0;
};

}  // namespace fresco::cuda
