// The CPU's layout for activations. A panel holds 16 rows side by side, as [channel][row] floats, so each SIMD lane is
// one row: a product's output is the next product's input, and a softmax needs no sum across lanes.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "base/numbers.h"

namespace fresco::cpu {

inline constexpr int kPanelRows = 16;

template <class T>
using PerLane = std::array<T, kPanelRows>;

/// A view of `count` panels.
struct Panels {
  float* data;
  int count;
  std::size_t stride;
  bool in_bytes = false;  ///< Whether `round_to_bytes` has rewritten them, so that only a product can read them.

  [[nodiscard]] float* panel(int index) const { return data + index * stride; }
  [[nodiscard]] float& at(int row, int channel) const {
    return panel(row / kPanelRows)[area(channel, kPanelRows) + row % kPanelRows];
  }
  [[nodiscard]] Panels from_channel(int channel) const { return {data + area(channel, kPanelRows), count, stride}; }
};

/// Working memory that keeps its largest size, so that steady steps do not allocate. Its contents are undefined.
class Scratch {
 public:
  float* floats(std::size_t count);
  Panels panels(int rows, int channels);

 private:
  struct alignas(64) Line {
    PerLane<float> values;
  };
  std::vector<Line> lines_;
};

/// Fills panel `index` from the rows that `row_at` gives; lanes from `rows` on become zeros.
void pack_panel(const Panels& panels, int index, int rows, int channels,
                const std::function<const Bf16*(int row)>& row_at);

void unpack_row(const Panels& panels, int row, int channels, float* out);
void unpack_row(const Panels& panels, int row, int channels, Bf16* out);

}  // namespace fresco::cpu
