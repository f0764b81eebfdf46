// LoRA's two thin GEMMs. Each runs on the panels that a run of rows touches, and keeps only that run's lanes. So rows
// with other deltas may share a panel.
#include "backend/cpu/lora.h"

#include <algorithm>

#include "backend/cpu/gemm.h"

namespace fresco::cpu {
namespace {

using Run = Deltas::Run;

/// The most rows in one run. Shorter runs make more tasks for the threads.
constexpr int kMaxRunRows = 4 * kPanelRows;

std::vector<Run> runs_of(const Lora& lora, int rows) {
  std::vector<Run> runs;
  for (int row = 0; row < rows; ++row) {
    const int delta = lora.rows[row].delta;
    if (delta == kNoDelta || lora.factors[delta].rank == 0) continue;
    const bool continues = row % kMaxRunRows != 0 && lora.rows[row - 1].delta == delta;
    if (!continues) runs.push_back({row, row, &lora.factors[delta]});
    ++runs.back().end_row;
  }
  return runs;
}

/// Adds the product of `in` and a matrix of at most one tile of `outputs` to the run's rows of `out`.
void add_product(const Run& run, const Bf16* matrix, int outputs, int inputs, const Panels& in, const Panels& out) {
  alignas(kCacheLineBytes) std::array<float, area(kMaxRunRows, kTileChannels)> memory;
  const int first_panel = run.first_row / kPanelRows;
  const int panels = ceil_div(run.end_row, kPanelRows) - first_panel;
  const Panels product{memory.data(), panels, area(kTileChannels, kPanelRows)};
  const GemmWeights weights{
      .data = matrix, .outputs = outputs, .inputs = inputs, .columns = inputs, .encoding = kBf16, .allows_bf16 = true};
  gemm(weights, {in.panel(first_panel), panels, in.stride}, product);

  for (int panel = 0; panel < panels; ++panel) {
    const int panel_row = (first_panel + panel) * kPanelRows;
    const int first_lane = std::max(run.first_row - panel_row, 0);
    const int end_lane = std::min(run.end_row - panel_row, kPanelRows);
    for (int output = 0; output < outputs; ++output) {
      const float* from = product.from_channel(output).panel(panel);
      float* to = out.from_channel(output).panel(first_panel + panel);
      for (int lane = first_lane; lane < end_lane; ++lane) to[lane] += from[lane];
    }
  }
}

}  // namespace

Deltas::Deltas(Workspace& workspace, const Lora& lora, const Panels& in, int rows, int inputs) : lora_(lora) {
  if (!lora.is_set()) return;
  runs_ = runs_of(lora, rows);
  shrunk_ = workspace.shrunk.panels(rows, lora.parts * lora.max_rank);
  std::fill_n(shrunk_.data, shrunk_.count * shrunk_.stride, 0);

  const int tiles = lora.parts * lora.max_rank / kLoraRankGranule;
  workspace.pool.for_each(static_cast<int>(runs_.size()) * tiles, [&](int task) {
    const Run& run = runs_[task / tiles];
    const int first = task % tiles * kLoraRankGranule;
    if (first >= lora.parts * run.factors->rank) return;
    add_product(run, run.factors->a + area(first, inputs), kLoraRankGranule, inputs, in, shrunk_.from_channel(first));
  });
}

void Deltas::add_to(const Panels& out, int first_output, int outputs) const {
  const int end_output = first_output + outputs;
  for (const Run& run : runs_) {
    const int rank = run.factors->rank;
    for (int first = first_output; first < end_output;) {
      const int part = lora_.part_of(first);
      const int end = std::min(end_output, lora_.part_ends[part]);
      add_product(run, run.factors->b + area(first, rank), end - first, rank, shrunk_.from_channel(part * rank),
                  out.from_channel(first - first_output));
      first = end;
    }
  }
}

}  // namespace fresco::cpu
