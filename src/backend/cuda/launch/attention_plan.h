// How attention is divided among blocks.
//
// The query heads that share a KV head are packed into tiles, so that each key is read once for all of them. A canvas
// or a token may have too few tiles to fill the card. Its keys are then split among blocks too, as in flash decoding.
// Each such block leaves a partial result, and the last one to finish joins them all in the order of their keys.
//
// Splits change how a result is rounded, so they follow from the segment alone. A prompt's rows are never split,
// because another chunking gives them another segment.
#pragma once

#include <vector_types.h>

#include <algorithm>

#include "backend/cuda/launch/divisor.h"
#include "backend/cuda/launch/queue.h"
#include "backend/rules.h"

namespace fresco::cuda {

/// The most channels whose outputs fit a warp's registers. A larger head is cut into slices of this size.
inline constexpr int kSliceChannels = 256;
/// The most results of one block, where a result is one slice of one query.
inline constexpr int kBlockResults = 128;
inline constexpr int kMaxSplits = 16;
/// A canvas of at most this many rows mostly runs beside others. Those fill the card, so its splits must be long to
/// pay.
inline constexpr int kShortCanvasRows = 128;

/// Attention's result in e4m3 has this scale in every row. It is a mean of values whose RMS is 1, so no channel exceeds
/// the root of the head size. A scale that had to be measured would need all of a row's heads first.
inline constexpr float kAttendedFp8Scale = 1.0F / 16;

struct AttentionPlan {
  const Bf16* queries;  ///< [row][head][channel]
  Divisor tile_queries;
  Divisor tile_blocks;  ///< The blocks among which the slices of a tile are divided. They are neighbours in the grid.
  bool splits_canvases = true;
  Divisor group;
  Divisor kv_heads;
  int sm_count = 0;

  /// [block][result][channel]: a split's normalised output. It is fp16, because a mean of normed values is small enough
  /// for that, and keeps more bits than in bf16.
  std::uint16_t* partial_outputs = nullptr;
  float2* partial_softmax = nullptr;  ///< [block][result]: the softmax's reference and denominator.
  int* arrivals = nullptr;            ///< [block of split 0]: how many of the splits are done.

  /// A power of two: as many as give each SM a block, if the segment were alone, and leave each enough keys.
  [[nodiscard]] FRESCO_HOST_DEVICE int splits_of(const Attention& op, const Segment& segment) const {
    const bool is_token = segment.kind == SegmentKind::token;
    if (!is_token && (segment.kind != SegmentKind::canvas || !splits_canvases)) return 1;
    const KeyRange keys = visible_keys(segment, 0, op.window);
    const int pages = ceil_div(keys.end, kPageTokens) - keys.begin / kPageTokens;
    const int least_canvas_pages = segment.length <= kShortCanvasRows ? 16 : 4;
    const int least_pages = is_token ? 2 : least_canvas_pages;
    const int blocks =
        ceil_div(segment.length * group.value(), kBlockResults) * op.kv_heads * (op.head_size / kSliceChannels);
    int splits = 1;
    for (int more = 2; more <= kMaxSplits; more *= 2) {
      if (more * blocks <= sm_count && more * least_pages <= pages) splits = more;
    }
    return splits;
  }
};

/// Takes the scratch for the splits, and returns the size of the grid. That is an upper bound, since the host knows
/// only the batch's shape.
inline int finish_plan(Queue& queue, const Attention& op, AttentionPlan& plan) {
  const BatchShape& shape = op.batch.shape;
  plan.group = Divisor(op.group());
  plan.kv_heads = Divisor(op.kv_heads);
  plan.sm_count = queue.sm_count();
  // Each segment starts a new tile.
  const int whole_tiles = (ceil_div(shape.rows * op.group(), plan.tile_queries) + shape.segments - 1) * op.kv_heads;
  const int canvas_splits = plan.sm_count * kSliceChannels / op.head_size * ceil_div(kBlockResults, plan.tile_queries);
  const int token_splits = (kMaxSplits - 1) * op.kv_heads * ceil_div(op.group(), plan.tile_queries);
  const int more_tiles = (plan.splits_canvases ? shape.canvases * canvas_splits : 0) + shape.token_rows * token_splits;
  const int blocks = (whole_tiles + more_tiles) * plan.tile_blocks.value();
  if (more_tiles > 0) {
    plan.partial_outputs = queue.scratch<std::uint16_t>(area(blocks, kBlockResults * kSliceChannels));
    plan.partial_softmax = queue.scratch<float2>(area(blocks, kBlockResults));
    plan.arrivals = queue.counters(blocks);
  }
  return blocks;
}

}  // namespace fresco::cuda
