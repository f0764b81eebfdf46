#include "backend/vulkan/gemm.h"

namespace fresco::vulkan {
namespace {

Kernel gemm_kernel(const Gpu& gpu, const Gemm& gemm, const Tile& tile) {
  constexpr std::array<std::string_view, 3> kShaders{"gemm_half", "gemm_float", "gemm_int8"};  // As in `Operands`.
  const Operands operands = gemm.source.operands;
  const Encoding& encoding = gemm.weight.encoding;
  Kernel kernel = tiled_kernel(kShaders[static_cast<int>(operands)], gpu, operands, tile);
  kernel.constants.insert({{kTileRowsId, tile.rows},
                           {kTileOutputsId, tile.outputs},
                           {kDepthId, tile.depth},
                           {kStoreId, gemm.store},
                           {kHasListsId, gemm.lists != nullptr},
                           {kTransposedId, gemm.transposed},
                           {kKindId, static_cast<int>(encoding.kind)},
                           {kBitsId, encoding.bits},
                           {kGroupId, encoding.group},
                           {kIsE2m1Id, encoding.table == Encoding::Table::e2m1}});
  return kernel;
}

}  // namespace

GemmSource convert(Recorder& recorder, const WeightView& weight, const Bf16* values, int rows, int parts, Order order) {
  const Operands operands = operands_for(recorder.gpu(), weight);
  if (operands == Operands::float32) return {operands, values};
  const bool is_half = operands == Operands::half;
  const int width = weight.columns;
  const int row_bytes = is_half ? 2 * width : width / kInt8RunValues * kInt8RunBytes;
  auto* target = recorder.scratch<std::byte>(area(rows * parts, row_bytes));
  float* scales = is_half ? recorder.scratch<float>(area(rows, parts)) : nullptr;
  constexpr int kThreads = 128;
  recorder.launch({"convert", {is_half ? "to_half" : "to_int8", {{kThreadsId, kThreads}}}, {parts, rows}, order},
                  ConvertArguments{values, target, scales, width});
  return {operands, target, scales};
}

ListTiles cut_into_tiles(Recorder& recorder, const RowLists& lists, const Tile& tile, Order order) {
  // Each list may end in a tile that is not full.
  const int count = std::min(lists.entries, (lists.entries - 1) / tile.rows + lists.lists);
  auto* tiles = recorder.scratch<ListTile>(count);
  recorder.launch({"list_tiles", {"list_tiles"}, {}, order},
                  ListTilesArguments{lists.loads, tiles, lists.loads_copy, lists.lists, tile.rows, count});
  return {tile, count, tiles, lists.lists, lists.entries};
}

void multiply(Recorder& recorder, const Gemm& gemm) {
  const WeightView& weight = gemm.weight;
  const ListTiles* lists = gemm.lists;
  const int matrix_rows = weight.rows / (lists != nullptr ? lists->lists : 1);
  const std::size_t matrix_bytes = area(matrix_rows, weight.encoding.row_bytes(weight.columns));
  const int outputs = gemm.transposed ? weight.columns : matrix_rows;
  const int inputs = gemm.transposed ? matrix_rows : weight.columns;
  const int split_inputs = gemm.split_inputs > 0 ? gemm.split_inputs : inputs;
  const Tile tile =
      lists != nullptr ? lists->tile : choose_tile(recorder.gpu(), gemm.source.operands, {gemm.rows, outputs, false});

  Order order = gemm.order;
  const std::byte* weights = weight.data;
  if (weight.waits_in_host) {
    auto* copy = recorder.scratch<std::byte>(matrix_bytes);
    recorder.copy(copy, weights, matrix_bytes);
    weights = copy;
    order = Order::after;
  }
  const bool steps_through_matrices = lists != nullptr && !gemm.has_homes;
  const int row_tiles = lists != nullptr ? lists->count : ceil_div(gemm.rows, tile.rows);
  recorder.launch({.name = gemm.name,
                   .kernel = gemm_kernel(recorder.gpu(), gemm, tile),
                   .grid = {row_tiles, ceil_div(outputs, tile.outputs), ceil_div(inputs, split_inputs)},
                   .order = order,
                   .flops = 2.0 * (lists != nullptr ? lists->entries : gemm.rows) * outputs * inputs},
                  GemmArguments{.source = gemm.source.values,
                                .source_scales = gemm.source.scales,
                                .weights = weights,
                                .target = gemm.target,
                                .addends = gemm.addends,
                                .tiles = lists != nullptr ? lists->tiles : nullptr,
                                .source_rows = gemm.source_rows,
                                .target_rows = gemm.target_rows,
                                .temperings = gemm.temperings,
                                .summaries = gemm.summaries,
                                .rows = gemm.rows,
                                .outputs = outputs,
                                .inputs = inputs,
                                .split_inputs = split_inputs,
                                .list_bytes = steps_through_matrices ? static_cast<int>(matrix_bytes) : 0,
                                .softcap = gemm.softcap});
}

}  // namespace fresco::vulkan
