#pragma once

#include "backend/cpu/gemm.h"

namespace fresco::cpu {

/// `gemm` for panels of int8. It exists only on Arm, and needs a processor with NEON's dot products.
void neon_int8_gemm(const GemmWeights& weights, const Panels& in, const Panels& out);

}  // namespace fresco::cpu
