#pragma once

#include <cublasLt.h>

#include "backend/cuda/queue.h"

namespace fresco::cuda {

/// Dense products by cuBLASLt: bf16 or FP8 in, float32 sums and output.
class Blas {
 public:
  Blas();

  /// `out = in weightᵀ`: one output for each row of the weight.
  void project(Queue& queue, const Linear& op) { multiply(queue, op, CUBLAS_OP_T, op.in, nullptr); }

  /// The same on Hopper for FP8 weights, with e4m3 `codes` in place of `op.in`.
  void project_fp8(Queue& queue, const Linear& op, const void* codes, const float* scales) {
    multiply(queue, op, CUBLAS_OP_T, codes, scales);
  }

  /// `out = in weight`: a mixture of the weight's rows.
  void mix(Queue& queue, const Linear& op) { multiply(queue, op, CUBLAS_OP_N, op.in, nullptr); }

 private:
  void multiply(Queue& queue, const Linear& op, cublasOperation_t weight_operation, const void* rows,
                const float* scales);

  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
  DeviceMemory workspace_;
};

}  // namespace fresco::cuda
