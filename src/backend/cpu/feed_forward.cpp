// Products with weights: projections, the gated MLP, the router and the experts.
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

/// An expert with more rows is cut into several tasks, so that the busiest does not keep the other threads waiting.
constexpr int kExpertTaskRows = 96;

int tiles(int channels) { return ceil_div(channels, kTileChannels); }

/// The rows of `weight` that make up one tile.
Factor tile_of(const WeightView& weight, int tile) {
  const int first = tile * kTileChannels;
  return {.data = weight.data + area(first, weight.encoding.row_bytes(weight.columns)),
          .outputs = std::min(kTileChannels, weight.rows - first),
          .inputs = weight.columns,
          .columns = weight.columns,
          .encoding = weight.encoding,
          .may_round = true};
}

/// Part `index` of a matrix that stacks `parts` equal ones.
WeightView part_of(const WeightView& stacked, int index, int parts) {
  const int rows = stacked.rows / parts;
  return {stacked.data + area(index * rows, stacked.encoding.row_bytes(stacked.columns)), rows, stacked.columns,
          stacked.encoding};
}

/// One tile of `weight in`, in the calling thread's own scratch.
Panels multiply_tile(const WeightView& weight, int tile, const Panels& in) {
  thread_local Scratch scratch;
  const Panels out = scratch.panels(in.count * kPanelRows, kTileChannels);
  multiply(tile_of(weight, tile), in, out);
  return out;
}

/// One tile of `weight in`, written to the dense rows that `row_at` gives.
template <class RowAt>
void project_tile(const WeightView& weight, int tile, const Panels& in, int rows, RowAt row_at) {
  const Panels out = multiply_tile(weight, tile, in);
  const int channels = tile_of(weight, tile).outputs;
  for (int row = 0; row < rows; ++row) unpack_row(out, row, channels, row_at(row) + area(tile, kTileChannels));
}

void project(Workshop& shop, const WeightView& weight, const Panels& in, int rows, float* out) {
  shop.pool.for_each(tiles(weight.rows), [&](int tile) {
    project_tile(weight, tile, in, rows, [&](int row) { return out + area(row, weight.rows); });
  });
}

/// One tile of `gelu_tanh(gate in) * up in`.
void gate_tile(const WeightView& gate_up, int tile, const Panels& in, const Panels& gated) {
  const Factor gate = tile_of(part_of(gate_up, 0, 2), tile);
  const Panels out = gated.from_channel(tile * kTileChannels);
  multiply(gate, in, out);
  const Panels up = multiply_tile(part_of(gate_up, 1, 2), tile, in);
  for (int panel = 0; panel < in.count; ++panel) apply_gate(out.panel(panel), up.panel(panel), gate.outputs);
}

/// Some of one expert's rows, each as its index in the list of choices.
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
  in = round_to_bytes(in, hidden, op.weights.gate_up.encoding);
  Panels gated = middle.panels(rows, op.weights.width());
  for (int tile = 0; tile < tiles(op.weights.width()); ++tile) {
    gate_tile(part_of(op.weights.gate_up, task.expert, op.experts), tile, in, gated);
  }
  gated = round_to_bytes(gated, op.weights.width(), op.weights.down.encoding);
  for (int tile = 0; tile < tiles(hidden); ++tile) {
    project_tile(part_of(op.weights.down, task.expert, op.experts), tile, gated, rows,
                 [&](int row) { return op.out + area(task.choices[row], hidden); });
  }
}

}  // namespace

Panels Workshop::pack(const Bf16* in, int rows, int channels) {
  const Panels panels = input.panels(rows, channels);
  pool.for_each(panels.count, [&](int panel) {
    pack_panel(panels, panel, rows, channels, [&](int row) { return in + area(row, channels); });
  });
  return panels;
}

void linear(Workshop& shop, const Linear& op) {
  project(shop, op.weight, shop.pack(op.in, op.rows, op.weight.columns), op.rows, op.out);
}

void gated_mlp(Workshop& shop, const GatedMlp& op) {
  const Panels in = shop.pack(op.in, op.rows, op.weights.hidden());
  const Panels gated = shop.middle.panels(op.rows, op.weights.width());
  shop.pool.for_each(tiles(op.weights.width()), [&](int tile) { gate_tile(op.weights.gate_up, tile, in, gated); });
  project(shop, op.weights.down, gated, op.rows, op.out);
}

void route(Workshop& shop, const Route& op) {
  const int count = op.router.rows;
  float* all_scores = shop.output.floats(area(op.rows, count));
  project(shop, op.router, shop.pack(op.in, op.rows, op.router.columns), op.rows, all_scores);
  shop.pool.for_each(op.rows, [&](int row) {
    const std::span scores(all_scores + area(row, count), count);
    std::ranges::replace_if(
        scores, [](float score) { return std::isnan(score); }, std::numeric_limits<float>::lowest());
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + op.top_k, {}, [&](int e) { return std::pair(-scores[e], e); });

    const std::span choices(op.choices + area(row, op.top_k), op.top_k);
    float mass = 0;
    for (int k = 0; k < op.top_k; ++k) {
      choices[k] = {order[k], std::exp((scores[order[k]] - scores[order[0]]) * op.score_scale)};
      mass += choices[k].weight;
    }
    for (Choice& choice : choices) choice.weight *= op.expert_scales[choice.expert] / mass;
  });
}

void experts(Workshop& shop, const Experts& op) {
  gated_mlp(shop, op.shared);
  const int rows = op.batch.shape.rows;
  std::vector<std::vector<int>> chosen(op.experts);
  for (int choice = 0; choice < rows * op.top_k; ++choice) {
    const int expert = op.choices[choice].expert - op.first_expert;
    if (op.batch.rows[choice / op.top_k].segment != kPadding && expert >= 0 && expert < op.experts)
      chosen[expert].push_back(choice);
  }
  std::vector<ExpertTask> tasks;
  for (int expert = 0; expert < op.experts; ++expert) {
    const int load = op.loads[expert] = static_cast<int>(chosen[expert].size());
    for (int first = 0; first < load; first += kExpertTaskRows) {
      tasks.push_back({expert, std::span(chosen[expert]).subspan(first, std::min(kExpertTaskRows, load - first))});
    }
  }

  shop.pool.for_each(static_cast<int>(tasks.size()), [&](int task) { run_expert(op, tasks[task]); });
}

}  // namespace fresco::cpu
