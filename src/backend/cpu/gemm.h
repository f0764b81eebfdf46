#pragma once

#include "backend/cpu/panels.h"

namespace fresco::cpu {

/// Output channels that share one decoded tile. Tasks should be cut at multiples of it.
inline constexpr int kTileChannels = 96;

/// The bf16 operand of a product.
struct Factor {
  const Bf16* data;
  int outputs;
  int inputs;
  int stride;
  bool transposed = false;  ///< Stored as [input][output], not [output][input].
  bool accumulate = false;  ///< Add to the output instead of replacing it.
};

/// `out[row][o] = sum over i of factor[o][i] * in[row][i]`, on the calling thread.
void multiply(const Factor& factor, const Panels& in, const Panels& out);

}  // namespace fresco::cpu
