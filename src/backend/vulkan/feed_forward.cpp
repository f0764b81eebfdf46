// Projections, MLPs, the router and the experts.
#include <algorithm>

#include "backend/vulkan/gemm.h"
#include "backend/vulkan/operations.h"

namespace fresco::vulkan {
namespace {

/// The router's matrix is too small to fill a GPU, unless its inputs are split.
constexpr int kRouterSplitInputs = 128;

/// What a GEMM must add to its results for the rows' deltas, or null.
const float* lora_addends(Recorder& recorder, const Lora& lora, const Bf16* source, int rows, int inputs) {
  if (!lora.is_set()) return nullptr;
  const int shrunk_width = lora.parts * lora.max_rank;
  auto* shrunk = recorder.scratch<Bf16>(area(rows, shrunk_width));
  auto* addends = recorder.scratch<float>(area(rows, lora.outputs()));
  const auto launch = [&](const char* name, bool expands, const void* from, void* to, int width) {
    recorder.launch(
        {name, {"lora", {{kExpandsId, expands}}}, {ceil_div(rows, kLoraRows), ceil_div(width, kLoraOutputs)}},
        LoraArguments{.rows = lora.rows,
                      .factors = lora.factors,
                      .source = from,
                      .target = to,
                      .row_count = rows,
                      .inputs = inputs,
                      .outputs = lora.outputs(),
                      .max_rank = lora.max_rank,
                      .parts = lora.parts,
                      .first_part_end = lora.part_ends[0],
                      .second_part_end = lora.parts > 1 ? lora.part_ends[1] : lora.outputs()});
  };
  launch("lora.shrink", false, source, shrunk, shrunk_width);
  launch("lora.expand", true, shrunk, addends, lora.outputs());
  return addends;
}

/// A dense GEMM whose input is converted, and that is ready to be launched.
Gemm prepare(Recorder& recorder, const Linear& op) {
  const float* addends = lora_addends(recorder, op.lora, op.in.values, op.rows, op.weight.columns);
  return {.name = op.name,
          .rows = op.rows,
          .source = convert(recorder, op.weight, op.in.values, op.rows, 1, Order::after),
          .weight = op.weight,
          .target = op.float_out != nullptr ? static_cast<void*>(op.float_out) : op.out,
          .store = op.float_out != nullptr ? kStoresFloats : kStoresBf16,
          .addends = addends};
}

Gemm prepare_gate_up(Recorder& recorder, const GatedMlp& op) {
  auto* middle = recorder.scratch<Bf16>(area(op.rows, op.weights.width()));
  Gemm gemm = prepare(recorder, {"mlp.gate_up", op.rows, op.in, op.weights.gate_up, middle, nullptr, op.gate_up_lora});
  gemm.store = kStoresGeglu;
  return gemm;
}

Gemm prepare_down(Recorder& recorder, const GatedMlp& op, const Gemm& gate_up) {
  const GemmInput middle{static_cast<Bf16*>(gate_up.target)};
  return prepare(recorder, {"mlp.down", op.rows, middle, op.weights.down, op.out, nullptr, op.down_lora});
}

/// One of the routed experts' two GEMMs.
struct ExpertsGemm {
  const char* name;
  WeightView weight;
  const Bf16* source;
  int source_parts;  ///< Its rows for each row of the batch.
  const int* source_rows;
  Bf16* target;
  int store;
};

/// Runs it side by side with a GEMM of the dense MLP, which was prepared last.
void multiply_beside(Recorder& recorder, const Experts& op, const ExpertsGemm& routed, const Gemm& dense,
                     int* loads_copy) {
  const Operands operands = operands_for(recorder.gpu(), routed.weight);
  const RowLists lists{op.experts, op.routing.loads + op.first_expert, op.rows() * op.routing.top_k, loads_copy};
  const Tile tile =
      choose_tile(recorder.gpu(), operands, {lists.entries / op.experts, routed.weight.rows / op.experts, true});
  // Without a conversion for the dense MLP, nothing has yet waited for the inputs.
  const ListTiles tiles =
      cut_into_tiles(recorder, lists, tile, dense.source.operands == Operands::float32 ? Order::after : Order::beside);
  const GemmSource source =
      convert(recorder, routed.weight, routed.source, op.rows(), routed.source_parts, Order::beside);

  const std::size_t first_entry = area(op.first_expert, op.rows());
  multiply(recorder, dense);
  multiply(recorder, {.name = routed.name,
                      .rows = op.rows(),
                      .source = source,
                      .weight = routed.weight,
                      .target = routed.target,
                      .store = routed.store,
                      .order = Order::beside,
                      .lists = &tiles,
                      .source_rows = routed.source_rows + first_entry,
                      .target_rows = op.routing.listed_choices + first_entry,
                      .has_homes = loads_copy != nullptr});
}

/// A converted input has at most the size of the bf16, and a scale for each row.
std::size_t converted_bytes(int rows, int width) { return area(rows, width) * sizeof(Bf16) + rows * sizeof(float); }

std::size_t mlp_bytes(int rows, int hidden, int width) {
  return converted_bytes(rows, hidden) + 2 * converted_bytes(rows, width);
}

}  // namespace

void linear(Recorder& recorder, const Linear& op) { multiply(recorder, prepare(recorder, op)); }

void gated_mlp(Recorder& recorder, const GatedMlp& op) {
  const Gemm gate_up = prepare_gate_up(recorder, op);
  multiply(recorder, gate_up);
  multiply(recorder, prepare_down(recorder, op, gate_up));
}

void route(Recorder& recorder, const Route& op) {
  add_rms_norm(recorder, op.norm);
  const int rows = op.norm.rows;
  const int splits = ceil_div(op.router.columns, kRouterSplitInputs);
  auto* scores = recorder.scratch<float>(area(splits * rows, op.router.rows));
  // So small a product is quicker in float32 than after a conversion.
  multiply(recorder, {.name = "router.scores",
                      .rows = rows,
                      .source = {Operands::float32, op.router_in()},
                      .weight = op.router,
                      .target = scores,
                      .store = kStoresFloats,
                      .split_inputs = kRouterSplitInputs});
  recorder.launch({"router.choose", {"choose_experts"}, {rows}},
                  ChooseArguments{.rows = op.batch.rows,
                                  .scores = scores,
                                  .expert_scales = op.expert_scales,
                                  .pinned = op.pinned,
                                  .choices = op.routing.choices,
                                  .loads = op.routing.loads,
                                  .listed_rows = op.routing.listed_rows,
                                  .listed_choices = op.routing.listed_choices,
                                  .row_count = rows,
                                  .experts = op.router.rows,
                                  .splits = splits,
                                  .top_k = op.routing.top_k,
                                  .score_scale = op.score_scale});
}

void experts(Recorder& recorder, const Experts& op, int* loads_copy) {
  const Routing& routing = op.routing;
  auto* middle = recorder.scratch<Bf16>(area(op.rows() * routing.top_k, op.weights.width()));
  const Gemm dense_gate_up = prepare_gate_up(recorder, op.shared);
  multiply_beside(recorder, op,
                  {"experts.gate_up", op.weights.gate_up, op.in.values, 1, routing.listed_rows, middle, kStoresGeglu},
                  dense_gate_up, loads_copy);
  multiply_beside(recorder, op,
                  {"experts.down", op.weights.down, middle, routing.top_k, routing.listed_choices, op.out, kStoresBf16},
                  prepare_down(recorder, op.shared, dense_gate_up), loads_copy);
}

std::size_t feed_forward_scratch_bytes(const OperationSizes& sizes) {
  const int choices = sizes.rows * sizes.top_k;
  const std::size_t routed = converted_bytes(sizes.rows, sizes.hidden) +
                             2 * converted_bytes(choices, sizes.expert_width) +
                             2 * area(choices + sizes.experts, sizeof(ListTile));
  const std::size_t scores =
      area(ceil_div(sizes.hidden, kRouterSplitInputs) * sizes.rows, sizes.experts) * sizeof(float);
  const std::size_t text = std::max({routed + mlp_bytes(sizes.rows, sizes.hidden, sizes.mlp_width), scores,
                                     converted_bytes(sizes.rows, sizes.attention_width)});
  // The dense MLP's two GEMMs have their addends at the same time.
  const int lora_outputs = std::max(3 * sizes.attention_width, 2 * sizes.mlp_width + sizes.hidden);
  const std::size_t lora =
      area(sizes.rows, lora_outputs) * sizeof(float) + area(sizes.rows, kMaxLoraParts * sizes.lora_rank) * sizeof(Bf16);

  const OperationSizes::Vision& vision = sizes.vision;
  const int tower_width = std::max({vision.mlp_width, vision.heads * kPatchHeadSize, kPatchValues, sizes.hidden});
  const std::size_t tower_matrices = vision.waits_in_host ? area(3 * tower_width, vision.hidden) * sizeof(Bf16) : 0;
  return std::max(text + (sizes.lora_rank > 0 ? lora : 0),
                  mlp_bytes(vision.patches, vision.hidden, tower_width) + tower_matrices);
}

}  // namespace fresco::vulkan
