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
void project_tile(const WeightView& weight, int tile, const Panels& in, int rows, RowAt row_at) {
  const Panels out = gemm_tile(weight, tile, in);
  const int channels = tile_of(weight, tile).outputs;
  for (int row = 0; row < rows; ++row) unpack_row(out, row, channels, row_at(row) + area(tile, kTileChannels));
}

void project(Workspace& workspace, const WeightView& weight, const Panels& in, int rows, float* out) {
  workspace.pool.for_each(tile_count(weight.rows), [&](int tile) {
    project_tile(weight, tile, in, rows, [&](int row) { return out + area(row, weight.rows); });
  });
}

/// Computes one tile of `gelu_tanh(gate in) * up in` into `gated`.
void gate_tile(const WeightView& gate_up, int tile, const Panels& in, const Panels& gated) {
  const GemmWeights gate = tile_of(part_of(gate_up, 0, 2), tile);
  const Panels out = gated.from_channel(tile * kTileChannels);
  gemm(gate, in, out);
  const Panels up = gemm_tile(part_of(gate_up, 1, 2), tile, in);
  for (int panel = 0; panel < in.count; ++panel) apply_gate(out.panel(panel), up.panel(panel), gate.outputs);
}

/// Some of one expert's rows. Each is given by its index in `Experts::choices`, which is `row * top_k + k`.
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
    pack_panel(in, panel, rows, hidden, [&](int row) { return op.in + area(task.choices[row] / op.top_k, hidden); });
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

}  // namespace

Panels Workspace::pack(const Bf16* in, int rows, int channels) {
  const Panels panels = input.panels(rows, channels);
  pool.for_each(panels.count, [&](int panel) {
    pack_panel(panels, panel, rows, channels, [&](int row) { return in + area(row, channels); });
  });
  return panels;
}

void linear(Workspace& workspace, const Linear& op) {
  project(workspace, op.weight, workspace.pack(op.in, op.rows, op.weight.columns), op.rows, op.out);
}

void gated_mlp(Workspace& workspace, const GatedMlp& op) {
  const Panels in = workspace.pack(op.in, op.rows, op.weights.hidden());
  const Panels gated = workspace.middle.panels(op.rows, op.weights.width());
  workspace.pool.for_each(tile_count(op.weights.width()),
                          [&](int tile) { gate_tile(op.weights.gate_up, tile, in, gated); });
  project(workspace, op.weights.down, gated, op.rows, op.out);
}

void route(Workspace& workspace, const Route& op) {
  const int count = op.router.rows;
  float* all_scores = workspace.output.floats(area(op.rows, count));
  project(workspace, op.router, workspace.pack(op.in, op.rows, op.router.columns), op.rows, all_scores);
  workspace.pool.for_each(op.rows, [&](int row) {
    const std::span scores(all_scores + area(row, count), count);
    for (float& score : scores) {
      if (std::isnan(score)) score = std::numeric_limits<float>::lowest();
    }
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    const auto best_first = [&](int expert) { return std::pair(-scores[expert], expert); };
    std::ranges::partial_sort(order, order.begin() + op.top_k, {}, best_first);

    const std::span choices(op.choices + area(row, op.top_k), op.top_k);
    float mass = 0;
    for (int k = 0; k < op.top_k; ++k) {
      choices[k] = {order[k], std::exp((scores[order[k]] - scores[order[0]]) * op.score_scale)};
      mass += choices[k].weight;
    }
    for (Choice& choice : choices) choice.weight *= op.expert_scales[choice.expert] / mass;
  });
}

void experts(Workspace& workspace, const Experts& op) {
  gated_mlp(workspace, op.shared);
  const int rows = op.batch.shape.rows;
  std::vector<std::vector<int>> chosen(op.experts);
  for (int choice = 0; choice < rows * op.top_k; ++choice) {
    const int expert = op.choices[choice].expert;
    const bool is_padding = op.batch.rows[choice / op.top_k].segment == kPadding;
    if (!is_padding && op.holds(expert)) chosen[expert - op.first_expert].push_back(choice);
  }
  std::vector<ExpertTask> tasks;
  for (int expert = 0; expert < op.experts; ++expert) {
    const int load = static_cast<int>(chosen[expert].size());
    op.loads[expert] = load;
    for (int first = 0; first < load; first += kExpertTaskRows) {
      tasks.push_back({expert, std::span(chosen[expert]).subspan(first, std::min(kExpertTaskRows, load - first))});
    }
  }

  workspace.pool.for_each(static_cast<int>(tasks.size()), [&](int task) { run_expert(op, tasks[task]); });
}

}  // namespace fresco::cpu
