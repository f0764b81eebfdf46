// Which queries and keys a block of the attention kernels takes. launch/attention_plan.h explains the tiles and splits.
//
// With `group` query heads for each KV head, query `q` of a segment is its row `q / group` and head `q % group`.
#pragma once

#include "backend/cuda/device/locate.cuh"
#include "backend/cuda/launch/attention_plan.h"

namespace fresco::cuda {

class QueryTile {
 public:
  /// Finds this block's tile, which is empty past the last segment. The whole warp must call it.
  __device__ QueryTile(const Attention& op, const AttentionPlan& plan) : op_(op), plan_(plan) {
    const auto queries_of = [&](const Segment& segment) { return segment.length * plan.group.value(); };
    int own_splits = 1;
    const auto [index, offset] = locate(block_x() / plan.tile_blocks, op.batch.shape.segments, [&](int i) {
      own_splits = plan.splits_of(op, op.batch.segments[i]);
      return ceil_div(queries_of(op.batch.segments[i]), plan.tile_queries) * op.kv_heads * own_splits;
    });
    if (index == op.batch.shape.segments) return;
    segment_ = &op.batch.segments[index];
    split_bits_ = __ffs(__shfl_sync(kAllLanes, own_splits, index % kWarpSize)) - 1;
    split_ = offset & (splits() - 1);
    kv_head_ = (offset >> split_bits_) % plan.kv_heads;
    // In a prefill the last tiles see the most keys, so they go first.
    const int tiles = ceil_div(queries_of(*segment_), plan.tile_queries);
    first_ = (tiles - 1 - (offset >> split_bits_) / plan.kv_heads) * plan.tile_queries.value();
    count_ = min(plan.tile_queries.value(), queries_of(*segment_) - first_);
    first_row_ = segment_->first_row;
  }

  [[nodiscard]] __device__ int count() const { return count_; }
  [[nodiscard]] __device__ int splits() const { return 1 << split_bits_; }
  [[nodiscard]] __device__ int split() const { return split_; }

  [[nodiscard]] __device__ KeyRange keys_of(int query) const {
    return visible_keys(*segment_, (first_ + query) / plan_.group, op_.window);
  }

  /// The keys of this block's split. They start at a multiple of `tile_keys`. No query of the tile sees a key past the
  /// last split's end, and the cache may hold anything there.
  [[nodiscard]] __device__ KeyRange split_keys(int tile_keys) const {
    const int end = keys_of(count_ - 1).end;
    const int first_tile = keys_of(0).begin / tile_keys;
    const int tiles = ceil_div(end, tile_keys) - first_tile;
    const auto start_of = [&](int split) { return (first_tile + ((tiles * split) >> split_bits_)) * tile_keys; };
    return {start_of(split_), min(end, start_of(split_ + 1))};
  }

  [[nodiscard]] __device__ std::size_t cache_offset(int key) const {
    return op_.cache_offset(*segment_, key, kv_head_);
  }

  /// A query's index in [row][head].
  [[nodiscard]] __device__ int head_index(int query) const {
    const int row = (first_ + query) / plan_.group;
    return (first_row_ + row) * op_.heads + (kv_head_ - row) * plan_.group.value() + first_ + query;
  }

 private:
  const Attention& op_;
  const AttentionPlan& plan_;
  const Segment* segment_ = nullptr;
  int kv_head_ = 0;
  int split_bits_ = 0;
  int first_row_ = 0;
  int split_ = 0;
  int first_ = 0;  // Among the segment's queries.
  int count_ = 0;
};

}  // namespace fresco::cuda
