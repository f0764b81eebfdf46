// The CPU's layout for activations. A panel holds 16 rows as [channel][row] floats, so each SIMD lane is one row:
//
//                lane 0   lane 1        lane 15
//   channel 0  | row 0  | row 1  | .. | row 15 |    one cache line
//   channel 1  | row 0  | row 1  | .. | row 15 |
//
// A GEMM's output is thus already in the layout of the next GEMM's input, and a softmax needs no sum across lanes.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "base/numbers.h"

namespace fresco::cpu {

inline constexpr int kPanelRows = 16;
inline constexpr std::size_t kCacheLineBytes = 64;

template <class T>
using PerLane = std::array<T, kPanelRows>;

/// A view of `count` panels.
struct Panels {
  float* data;
  int count;
  std::size_t stride;    ///< The floats from one panel to the next.
  bool is_int8 = false;  ///< `quantise_to_int8` has rewritten them, and only `gemm` can read them.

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
  struct alignas(kCacheLineBytes) Line {
    PerLane<float> values;
  };
  std::vector<Line> lines_;
};

/// Fills panel `index` from the rows that `row_at` gives. There are `rows` in all panels together, and lanes past them
/// become zeros.
void pack_panel(const Panels& panels, int index, int rows, int channels,
                const std::function<const Bf16*(int row)>& row_at);

void unpack_row(const Panels& panels, int row, int channels, float* out);
void unpack_row(const Panels& panels, int row, int channels, Bf16* out);

}  // namespace fresco::cpu
