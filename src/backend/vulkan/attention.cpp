// The text model's attention and the vision tower's, which share shaders/attention.comp.
//
// A canvas or a token has too few tiles of queries to fill a GPU, so its keys are split among workgroups too, and
// joined afterwards. Splits change how a result is rounded, so they follow from the kind of segment alone.
#include <algorithm>
#include <utility>

#include "backend/vulkan/operations.h"
#include "backend/vulkan/tiles.h"

namespace fresco::vulkan {
namespace {

constexpr int kCanvasSplits = 4;
constexpr int kTokenSplits = 16;
constexpr int kPaddedPatchHeadSize = round_up(kPatchHeadSize, kPageTokens);

constexpr int bit_of(SegmentKind kind) { return 1 << static_cast<int>(kind); }

/// The rows of a batch that one launch takes.
struct RowRange {
  int kinds;
  int first_row;
  int rows;
  int segments;
  int splits;
};

/// `most_keys` is an upper bound on how many one query sees.
void attend(Recorder& recorder, const char* name, AttentionArguments& arguments, const RowRange& range, int most_keys,
            Order order) {
  const CacheArguments& cache = arguments.cache;
  arguments.kinds = range.kinds;
  arguments.first_row = range.first_row;
  arguments.splits = range.splits;
  if (range.splits > 1) {
    const int partials = range.rows * cache.heads * range.splits;
    arguments.partial_outputs = recorder.scratch<std::uint16_t>(area(partials, cache.head_size));
    arguments.partial_softmax = recorder.scratch<float>(area(partials, 2));
  }
  const bool is_half = recorder.gpu().matrices.has_value();
  const Tile tile{
      .rows = kAttentionQueries, .outputs = kPageTokens, .threads = kUsualThreads, .across = is_half ? 2 : 16};
  Kernel kernel = tiled_kernel(is_half ? "attention_half" : "attention_float", recorder.gpu(),
                               is_half ? Operands::half : Operands::float32, tile);
  kernel.constants.insert({{kHeadSizeId, cache.head_size}, {kSkipsRowsId, range.kinds == bit_of(SegmentKind::token)}});
  // Each segment starts a new tile.
  const int tiles = ceil_div(range.rows * cache.heads / cache.kv_heads, kAttentionQueries) + range.segments - 1;
  const double flops = 4.0 * range.rows * cache.heads * cache.head_size * most_keys;
  recorder.launch({name, kernel, {cache.kv_heads * range.splits, tiles}, order, flops}, arguments);
}

}  // namespace

void attention(Recorder& recorder, const Attention& op) {
  const BatchShape& shape = op.batch.shape;
  const CacheArguments cache{op.batch.segments, op.batch.pages, op.keys,      op.values,
                             op.heads,          op.kv_heads,    op.head_size, op.window};
  const int width = op.heads * op.head_size;
  auto* queries = recorder.scratch<Bf16>(area(shape.rows, width));
  const int head_threads = op.head_size / 4;
  recorder.launch({"attention.rope", {"rope", {{kThreadsId, head_threads}}}, {op.heads + 2 * op.kv_heads, shape.rows}},
                  RopeArguments{cache, op.batch.rows, op.qkv, op.query_norm, op.key_norm, op.frequencies, queries,
                                op.has_values ? 1 : 0, op.epsilon});

  // The recording serves every context, so the longest that the cache could hold bounds its work.
  const auto cached_keys =
      static_cast<int>(recorder.bytes_from(op.keys) / area(op.kv_heads, op.head_size) / sizeof(Bf16));
  const int most_keys = op.window > 0 ? std::min(cached_keys, op.window + shape.rows) : cached_keys;
  const int first_prefill_row = shape.canvas_rows + shape.token_rows;
  const auto ranges = std::to_array<RowRange>({
      {bit_of(SegmentKind::canvas), 0, shape.canvas_rows, shape.canvases, kCanvasSplits},
      {bit_of(SegmentKind::token), shape.canvas_rows, shape.token_rows, shape.token_rows, kTokenSplits},
      {bit_of(SegmentKind::prompt) | bit_of(SegmentKind::image), first_prefill_row, shape.rows - first_prefill_row,
       shape.segments - shape.canvases - shape.token_rows, 1},
  });
  std::vector<std::pair<int, JoinArguments>> joins;
  Order order = Order::after;
  for (const RowRange& range : ranges) {
    if (range.segments == 0) continue;
    AttentionArguments arguments{.cache = cache,
                                 .queries = queries,
                                 .target = op.out.values,
                                 .segment_count = shape.segments,
                                 .target_head_size = op.head_size};
    attend(recorder, op.window > 0 ? "attention.sliding" : "attention.global", arguments, range, most_keys,
           std::exchange(order, Order::beside));
    if (range.splits == 1) continue;
    joins.emplace_back(
        range.rows, JoinArguments{op.batch.rows + range.first_row, arguments.partial_outputs, arguments.partial_softmax,
                                  op.out.values + area(range.first_row, width), op.heads, range.splits});
  }
  for (const auto& [rows, arguments] : joins) {
    recorder.launch({"attention.join", {"join_splits", {{kThreadsId, head_threads}}}, {op.heads, rows}}, arguments);
  }
}

void patch_attention(Recorder& recorder, const PatchAttention& op) {
  const int pages = ceil_div(op.rows, kPageTokens);
  const std::size_t values = area(pages * kPageTokens * op.heads, kPaddedPatchHeadSize);
  const CacheArguments cache{.segments = recorder.scratch<Segment>(1),
                             .pages = recorder.scratch<int>(pages),
                             .keys = recorder.scratch<Bf16>(values),
                             .values = recorder.scratch<Bf16>(values),
                             .heads = op.heads,
                             .kv_heads = op.heads,
                             .head_size = kPaddedPatchHeadSize};
  auto* queries = recorder.scratch<Bf16>(values);
  recorder.launch(
      {"vision.rope", {"patch_rope", {{kThreadsId, kPaddedPatchHeadSize / 2}}}, {3 * op.heads, op.rows}},
      PatchRopeArguments{cache, op.grid, op.qkv, op.query_norm, op.key_norm, op.frequencies, queries, op.epsilon});
  AttentionArguments arguments{
      .cache = cache, .queries = queries, .target = op.out, .segment_count = 1, .target_head_size = kPatchHeadSize};
  attend(recorder, "vision.attention", arguments, {bit_of(SegmentKind::image), 0, op.rows, 1, 1}, op.rows,
         Order::after);
}

std::size_t attention_scratch_bytes(const OperationSizes& sizes) {
  const int partial_rows = sizes.canvas_rows * kCanvasSplits + sizes.slots * kTokenSplits;
  // A head has at least 256 channels, and its partial result also has two floats.
  const std::size_t partial_bytes =
      area(partial_rows, sizes.attention_width + sizes.attention_width / 64) * sizeof(std::uint16_t);
  const std::size_t text = area(sizes.rows, sizes.attention_width) * sizeof(Bf16) + partial_bytes;
  return std::max(text, area(3 * sizes.vision.patches * sizes.vision.heads, kPaddedPatchHeadSize) * sizeof(Bf16));
}

}  // namespace fresco::vulkan
