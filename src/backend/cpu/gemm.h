#pragma once

#include "backend/cpu/panels.h"
#include "quant/encoding.h"

namespace fresco::cpu {

/// The output channels of one weight tile. A GEMM should be divided among threads at multiples of this.
inline constexpr int kTileChannels = 96;

/// The input channels of one tile of the int8 GEMM.
inline constexpr int kInt8TileInputs = 64;

/// The operand of a GEMM that is not in panels: a weight matrix, or in attention the keys or values. Each stored row
/// holds its codes, then its groups' scales and offsets, then its own scale.
struct GemmWeights {
  const void* data;
  int outputs;
  int inputs;
  int columns;  ///< The length of a stored row.
  Encoding encoding;
  bool transposed = false;   ///< It is stored as [input][output], not as [output][input]. Only for bf16.
  bool accumulate = false;   ///< The GEMM adds to its output instead of replacing it. Only for bf16.
  bool allows_bf16 = false;  ///< The GEMM may round both operands to bf16, and use bf16 dot products.
};

/// Whether this processor uses bf16 dot products for a GEMM that `allows_bf16`.
bool has_bf16_gemm();

/// Whether this processor multiplies such weights by int8 activations. It does so only for codes of at most 4 bits,
/// whose own rounding error is many times that of int8.
bool has_int8_gemm(Encoding encoding, int inputs);

/// If `has_int8_gemm`, quantises `in` to int8 in place, with a scale for each of the encoding's groups. Otherwise it
/// returns `in` unchanged.
[[nodiscard]] Panels quantise_to_int8(const Panels& in, int inputs, Encoding encoding);

/// Computes `out[row][o] = sum over i of weights[o][i] * in[row][i]` on the calling thread.
void gemm(const GemmWeights& weights, const Panels& in, const Panels& out);

}  // namespace fresco::cpu
