// The epilogue of a GEMM with a row-major matrix, for mma.sync and wgmma alike.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/launch/plain_gemm.h"

namespace fresco::cuda {

/// Stores a warp's sums for the 16 rows from `first_row`, and the outputs from `first_output`.
template <int NTiles>
__device__ void store_plain_sums(const PlainGemm& gemm, int split, int first_row, int first_output,
                                 const Accumulator (&sums)[NTiles]) {
  const int own_output = first_output + lane_index() % kQuadLanes * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + kMmaHalfM * half + lane_index() / kQuadLanes;
    if (row >= gemm.rows) continue;
    const std::size_t first = area(split * gemm.rows + row, gemm.outputs()) + own_output;
#pragma unroll
    for (int n = 0; n < NTiles; ++n) {
      const float2 pair{sums[n].values[2 * half], sums[n].values[2 * half + 1]};
      if (own_output + n * kMmaN >= gemm.outputs()) continue;
      if (gemm.float_out != nullptr) {
        *reinterpret_cast<float2*>(gemm.float_out + first + n * kMmaN) = pair;
      } else {
        store2(gemm.out + first + n * kMmaN, pair);
      }
    }
  }
}

}  // namespace fresco::cuda
