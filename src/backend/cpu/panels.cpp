#include "backend/cpu/panels.h"

#include <algorithm>

namespace fresco::cpu {

float* Scratch::floats(std::size_t count) {
  const auto lines = ceil_div<std::size_t>(count, kPanelRows);
  if (lines > lines_.size()) {
    lines_ = std::vector<Line>();  // frees the old memory first, so that the two are never held together
    lines_ = std::vector<Line>(lines);
  }
  return reinterpret_cast<float*>(lines_.data());
}

Panels Scratch::panels(int rows, int channels) {
  const int count = ceil_div(rows, kPanelRows);
  const std::size_t stride = area(channels, kPanelRows);
  return {floats(count * stride), count, stride};
}

void pack_panel(const Panels& panels, int index, int rows, int channels,
                const std::function<const Bf16*(int row)>& row_at) {
  const int lanes = std::min(kPanelRows, rows - index * kPanelRows);
  PerLane<const Bf16*> sources{};
  for (int lane = 0; lane < lanes; ++lane) sources[lane] = row_at(index * kPanelRows + lane);
  float* out = panels.panel(index);
  for (int channel = 0; channel < channels; ++channel) {
    for (int lane = 0; lane < kPanelRows; ++lane) *out++ = lane < lanes ? to_float(sources[lane][channel]) : 0;
  }
}

void unpack_row(const Panels& panels, int row, int channels, float* out) {
  const float* in = &panels.at(row, 0);
  for (int channel = 0; channel < channels; ++channel) out[channel] = in[area(channel, kPanelRows)];
}

void unpack_row(const Panels& panels, int row, int channels, Bf16* out) {
  const float* in = &panels.at(row, 0);
  for (int channel = 0; channel < channels; ++channel) out[channel] = to_bf16(in[area(channel, kPanelRows)]);
}

}  // namespace fresco::cpu
