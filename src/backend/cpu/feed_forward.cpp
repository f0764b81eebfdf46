// The operations that multiply by weights: linear layers, the gated MLP, the router and the MoE.
//
// In a dense GEMM, a task computes one tile of 96 output channels for all rows. In the MoE, a task runs one expert's
// whole MLP for up to 96 of its rows, tile by tile, so that its activations stay in the core's cache.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/lora.h"
#include "backend/cpu/panel_math.h"

namespace fresco::cpu {
namespace {

int tile_count(int channels) { return ceil_div(channels, kTileChannels); }

/// The rows of `weight` that make up one tile.
GemmWeights tile_of(const WeightView& weight, int tile) {
  const int first = tile * kTileChannels;
  return {.data = weight.data + area(first, weight.encoding.row_bytes(weight.columns)),
          .outputs = std::min(kTileChannels, weight.rows - first),
          .inputs = weight.columns,
          .columns = weight.columns,
          .encoding = weight.encoding,
          .allows_bf16 = true};
}

/// Part `index` of a matrix that stacks `parts` equal ones.
WeightView part_of(const WeightView& stacked, int index, int parts) {
  const int rows = stacked.rows / parts;
  return {stacked.data + area(index * rows, stacked.encoding.row_bytes(stacked.columns)), rows, stacked.columns,
          stacked.encoding};
}

/// Computes one tile of output channels into the calling thread's scratch.
Panels gemm_tile(const WeightView& weight, int tile, const Panels& in) {
  thread_local Scratch scratch;
  const Panels out = scratch.panels(in.count * kPanelRows, kTileChannels);
  gemm(tile_of(weight, tile), in, out);
  return out;
}

/// Computes one tile of output channels, and writes it into the row-major rows that `row_at` gives.
template <class RowAt>
void project_tile(const WeightView& weight, int tile, const Panels& in, int rows, RowAt row_at,
                  const Deltas& deltas = {}) {
  const Panels out = gemm_tile(weight, tile, in);
  const int channels = tile_of(weight, tile).outputs;
  deltas.add_to(out, tile * kTileChannels, channels);
  for (int row = 0; row < rows; ++row) unpack_row(out, row, channels, row_at(row) + area(tile, kTileChannels));
}

template <class Out>
void project(Workspace& workspace, const WeightView& weight, const Panels& in, int rows, Out* out,
             const Lora& lora = {}) {
  const Deltas deltas(workspace, lora, in, rows, weight.columns);
  workspace.pool.for_each(tile_count(weight.rows), [&](int tile) {
    project_tile(weight, tile, in, rows, [&](int row) { return out + area(row, weight.rows); }, deltas);
  });
}

/// Computes one tile of `gelu_tanh(gate in) * up in` into `gated`.
void gate_tile(const WeightView& gate_up, int tile, const Panels& in, const Panels& gated, const Deltas& deltas = {}) {
  const GemmWeights gate = tile_of(part_of(gate_up, 0, 2), tile);
  const Panels out = gated.from_channel(tile * kTileChannels);
  gemm(gate, in, out);
  const Panels up = gemm_tile(part_of(gate_up, 1, 2), tile, in);
  deltas.add_to(out, tile * kTileChannels, gate.outputs);
  deltas.add_to(up, gate_up.rows / 2 + tile * kTileChannels, gate.outputs);
  for (int panel = 0; panel < in.count; ++panel) apply_gate(out.panel(panel), up.panel(panel), gate.outputs);
}

/// Some of one expert's rows. Each is given by its index in `Routing::choices`, which is `row * top_k + k`.
struct ExpertTask {
  int expert;
  std::span<const int> choices;
};

void run_expert(const Experts& op, const ExpertTask& task) {
  thread_local Scratch input;
  thread_local Scratch middle;
  const int hidden = op.weights.hidden();
  const int rows = static_cast<int>(task.choices.size());
  Panels in = input.panels(rows, hidden);
  for (int panel = 0; panel < in.count; ++panel) {
    pack_panel(in, panel, rows, hidden,
               [&](int row) { return op.in.values + area(task.choices[row] / op.routing.top_k, hidden); });
  }
  in = quantise_to_int8(in, hidden, op.weights.gate_up.encoding);
  Panels gated = middle.panels(rows, op.weights.width());
  for (int tile = 0; tile < tile_count(op.weights.width()); ++tile) {
    gate_tile(part_of(op.weights.gate_up, task.expert, op.experts), tile, in, gated);
  }
  gated = quantise_to_int8(gated, op.weights.width(), op.weights.down.encoding);
  for (int tile = 0; tile < tile_count(hidden); ++tile) {
    project_tile(part_of(op.weights.down, task.expert, op.experts), tile, gated, rows,
                 [&](int row) { return op.out + area(task.choices[row], hidden); });
  }
}

void choose_experts(const Route& op, std::span<float> scores, std::span<Choice> choices) {
  for (float& score : scores) {
    if (std::isnan(score)) score = std::numeric_limits<float>::lowest();
  }
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto best_first = [&](int expert) { return std::pair(-scores[expert], expert); };
  std::ranges::partial_sort(order, order.begin() + op.routing.top_k, {}, best_first);

  float mass = 0;
  for (int k = 0; k < op.routing.top_k; ++k) {
    choices[k] = {order[k], std::exp((scores[order[k]] - scores[order[0]]) * op.score_scale)};
    mass += choices[k].weight;
  }
  for (Choice& choice : choices) choice.weight *= op.expert_scales[choice.expert] / mass;
}

void list_rows(const BatchView& batch, const Routing& routing) {
  for (int choice = 0; choice < batch.shape.rows * routing.top_k; ++choice) {
    const int row = choice / routing.top_k;
    if (batch.rows[row].segment == kPadding) continue;
    const int expert = routing.choices[choice].expert;
    const std::size_t place = area(expert, batch.shape.rows) + routing.loads[expert]++;
    routing.listed_rows[place] = row;
    routing.listed_choices[place] = choice;
  }
}

}  // namespace

Panels Workspace::pack(const Bf16* in, int rows, int channels) {
  const Panels panels = input.panels(rows, channels);
  pool.for_each(panels.count, [&](int panel) {
    pack_panel(panels, panel, rows, channels, [&](int row) { return in + area(row, channels); });
  });
  return panels;
}

void linear(Workspace& workspace, const Linear& op) {
  const Panels in = workspace.pack(op.in.values, op.rows, op.weight.columns);
  if (op.float_out != nullptr) {
    project(workspace, op.weight, in, op.rows, op.float_out);
  } else {
    project(workspace, op.weight, in, op.rows, op.out, op.lora);
  }
}

void gated_mlp(Workspace& workspace, const GatedMlp& op) {
  const Panels in = workspace.pack(op.in.values, op.rows, op.weights.hidden());
  const Panels gated = workspace.middle.panels(op.rows, op.weights.width());
  const Deltas deltas(workspace, op.gate_up_lora, in, op.rows, op.weights.hidden());
  workspace.pool.for_each(tile_count(op.weights.width()),
                          [&](int tile) { gate_tile(op.weights.gate_up, tile, in, gated, deltas); });
  project(workspace, op.weights.down, gated, op.rows, op.out, op.down_lora);
}

void route(Workspace& workspace, const Route& op) {
  add_rms_norm(workspace, op.norm);
  const int rows = op.norm.rows;
  const int count = op.router.rows;
  const int top_k = op.routing.top_k;
  float* scores = workspace.output.floats(area(rows, count));
  project(workspace, op.router, workspace.pack(op.router_in(), rows, op.router.columns), rows, scores);
  workspace.pool.for_each(rows, [&](int row) {
    choose_experts(op, std::span(scores + area(row, count), count),
                   std::span(op.routing.choices + area(row, top_k), top_k));
  });
  if (op.pinned != nullptr) std::copy_n(op.pinned, area(rows, top_k), op.routing.choices);
  list_rows(op.batch, op.routing);
}

void experts(Workspace& workspace, const Experts& op) {
  gated_mlp(workspace, op.shared);
  std::vector<ExpertTask> tasks;
  for (int expert = 0; expert < op.experts; ++expert) {
    const int load = op.routing.loads[op.first_expert + expert];
    const std::span chosen(op.routing.listed_choices + area(op.first_expert + expert, op.rows()), load);
    for (int first = 0; first < load; first += kExpertTaskRows) {
      tasks.push_back({expert, chosen.subspan(first, std::min(kExpertTaskRows, load - first))});
    }
  }

  workspace.pool.for_each(static_cast<int>(tasks.size()), [&](int task) { run_expert(op, tasks[task]); });
}

}  // namespace fresco::cpu
