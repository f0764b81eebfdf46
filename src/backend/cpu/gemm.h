#pragma once

#include "backend/cpu/panels.h"
#include "quant/encoding.h"

namespace fresco::cpu {

/// Output channels that share one decoded tile. Tasks should be cut at multiples of it.
inline constexpr int kTileChannels = 96;

/// The inputs of a product with int8 come in multiples of it.
inline constexpr int kByteInputs = 64;

/// The operand of a product that is not in panels. A stored row is its codes, its groups, and its scale.
struct Factor {
  const void* data;
  int outputs;
  int inputs;
  int columns;  ///< Of a stored row.
  Encoding encoding;
  bool transposed = false;  ///< Stored as [input][output], not [output][input]. Only for bf16.
  bool accumulate = false;  ///< Add to the output instead of replacing it. Only for bf16.
  bool may_round = false;   ///< Whether both operands may be rounded to bf16, and inputs summed in pairs.
};

/// Whether this processor takes up `may_round`.
bool rounds_factors();

/// Whether this processor can multiply such weights by int8 inputs. Only with codes of at most 4 bits, whose own
/// rounding is many times that of the inputs.
bool takes_bytes(Encoding encoding, int inputs);

/// If it can, overwrites `in` with int8, scaled to the peak of each of the encoding's groups.
[[nodiscard]] Panels round_to_bytes(const Panels& in, int inputs, Encoding encoding);

/// `out[row][o] = sum over i of factor[o][i] * in[row][i]`, on the calling thread.
void multiply(const Factor& factor, const Panels& in, const Panels& out);

}  // namespace fresco::cpu
