#pragma once

#include <cublasLt.h>

#include "backend/cuda/launch/queue.h"

namespace fresco::cuda {

/// Dense GEMMs with row-major weights, by cuBLASLt. The inputs are bf16 or FP8, and the sums and outputs are float32.
class Blas {
 public:
  Blas();

  /// FP8 needs a scale for each row, which cuBLASLt takes only on Hopper.
  static bool supports(Architecture architecture, Encoding encoding) {
    return encoding == kBf16 || (encoding == kFp8 && architecture == Architecture::sm90);
  }

  /// `out = in weightᵀ`, which has one output for each row of the weight.
  void linear(Queue& queue, const Linear& op) { gemm(queue, op, CUBLAS_OP_T); }

  /// `out = in weight`, which is a weighted sum of the weight's rows.
  void sum_rows(Queue& queue, const Linear& op) { gemm(queue, op, CUBLAS_OP_N); }

 private:
  void gemm(Queue& queue, const Linear& op, cublasOperation_t weight_operation);

  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
  DeviceMemory workspace_;
};

}  // namespace fresco::cuda
