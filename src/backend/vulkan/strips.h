// The layout of a matrix in Vulkan's memory. A bf16 matrix is row-major. Any other is cut into strips of 32 rows, so
// that neighbouring threads, which take neighbouring rows, read neighbouring bytes. A strip holds:
//
//   codes        [unit of 32 columns][plane][row][words]
//   groups       [group][row], each as `EncodedRow::store_groups` writes it
//   row scales   [row], if the encoding has them
//
// Codes are split into planes of 4, 2 or 1 bits, so that a shift and a mask give four of them, a byte each. Codes of
// 8 bits have two planes too, with 16 codes in each. shaders/units.glsl reads all this.
#pragma once

#include "base/thread_pool.h"
#include "quant/matrix.h"

namespace fresco::vulkan {

/// Writes as many rows as `out` holds, from `first_row` on. Unless the matrix is bf16, they must be whole strips.
void lay_out(const Matrix& matrix, int first_row, std::span<std::byte> out, ThreadPool& pool);

}  // namespace fresco::vulkan
