#pragma once

#include <cuda.h>

#include "base/numbers.h"

namespace fresco::cuda::sm90 {

/// TMA copies a matrix in rectangles, which are called boxes. A box's row is as long as the 128-byte swizzle.
inline constexpr int kBoxColumns = 64;
inline constexpr int kBoxRowBytes = kBoxColumns * sizeof(Bf16);

/// Describes a row-major matrix to TMA. What lies past its rows reads as zeros.
CUtensorMap make_tensor_map(const Bf16* data, std::size_t rows, int columns, int box_rows);

}  // namespace fresco::cuda::sm90
