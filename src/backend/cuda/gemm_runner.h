#pragma once

#include "backend/cuda/blas.h"
#include "backend/cuda/launch/gemm.h"

namespace fresco::cuda {

/// The operations that multiply by weights. It chooses between cuBLASLt and fresco's own kernels, and between the
/// kernels of each architecture.
class Products {
 public:
  Products(Queue& queue, Blas& blas) : queue_(queue), blas_(blas) {}

  /// Whether such a matrix must be uploaded as tiles.h says.
  [[nodiscard]] bool wants_tiles(const Matrix& matrix, const WeightRole& role) const;

  void linear(const Linear& op);
  void gated_mlp(const GatedMlp& op);
  void experts(const Experts& op);

 private:
  [[nodiscard]] Format format_of(Encoding encoding) const;
  [[nodiscard]] TokenTiles even_tiles(int rows, int bands) const;

  /// These take the operands from scratch.
  Product describe(const WeightView& weight, Format format, int experts, const TokenTiles& tiles, Result result,
                   void* out);
  MlpProducts describe(const MlpView& weights, int rows, int experts, const TokenTiles& tiles, Result result,
                       void* out);

  /// Makes the operand from dense rows first.
  void multiply(const char* name, const Bf16* in, const Product& product);
  void multiply_dense(const Linear& op, Result result, void* out);
  void few_experts(const Experts& op);

  Queue& queue_;
  Blas& blas_;
};

}  // namespace fresco::cuda
