#pragma once

#include <cuda.h>

#include "base/numbers.h"

namespace fresco::cuda::sm90 {

/// The columns of a box: one swizzled row of 128 bytes.
inline constexpr int kBoxColumns = 64;

/// Lets the copy engine fetch boxes of a row-major matrix. What lies past its rows reads as zeros.
CUtensorMap map_matrix(const Bf16* data, std::size_t rows, int columns, int box_rows);

}  // namespace fresco::cuda::sm90
