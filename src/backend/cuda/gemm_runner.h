#pragma once

#include "backend/cuda/launch/gemm.h"
#include "backend/cuda/launch/plain_gemm.h"
#include "backend/cuda/launch/queue.h"

namespace fresco::cuda {

/// Runs the operations that are GEMMs with the model's weights, on the kernels of the queue's architecture. The kernel
/// follows from the matrix alone, and never from the number of rows.
class GemmRunner {
 public:
  explicit GemmRunner(Queue& queue) : queue_(queue) {}

  /// How such a matrix must lie in memory. The view has no data yet.
  [[nodiscard]] WeightView layout_of(const Matrix& matrix, const WeightRole& role) const;

  void plain(const char* name, const PlainGemm& gemm);
  void linear(const Linear& op);
  void gated_mlp(const GatedMlp& op);
  void experts(const Experts& op);

 private:
  void tiled(const char* name, const Gemm& gemm);

  // These two take what lies between the GEMMs from scratch.
  MlpGemms describe_dense_mlp(const GatedMlp& op);
  MlpGemms describe_routed_experts(const Experts& op);

  Queue& queue_;
};

}  // namespace fresco::cuda
