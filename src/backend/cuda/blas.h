#pragma once

#include <cublasLt.h>

#include "backend/cuda/launch/queue.h"

namespace fresco::cuda {

/// Dense products by cuBLASLt: bf16 or FP8 in, float32 sums and output.
class Blas {
 public:
  Blas();

  /// FP8 needs a scale for each row, which cuBLASLt takes only on Hopper.
  static bool supports(Architecture architecture, Encoding encoding) {
    return encoding == kBf16 || (encoding == kFp8 && architecture == Architecture::sm90);
  }

  /// `out = in weightᵀ`: one output for each row of the weight.
  void project(Queue& queue, const Linear& op) { multiply(queue, op, CUBLAS_OP_T); }

  /// `out = in weight`: a mixture of the weight's rows.
  void mix(Queue& queue, const Linear& op) { multiply(queue, op, CUBLAS_OP_N); }

 private:
  void multiply(Queue& queue, const Linear& op, cublasOperation_t weight_operation);

  Handle<cublasLtHandle_t, cublasLtDestroy> handle_;
  DeviceMemory workspace_;
};

}  // namespace fresco::cuda
