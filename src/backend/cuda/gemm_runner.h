#pragma once

#include "backend/cuda/blas.h"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/gemm.h"

namespace fresco::cuda {

/// Runs the operations that are GEMMs with the model's weights. It describes each GEMM, and gives it to the fastest
/// kernel that supports it:
///
///   tiled weights       the GEMM for few rows, then sm90's, then sm80's
///   row-major weights   the FP8 GEMM for few rows, then cuBLASLt
class GemmRunner {
 public:
  GemmRunner(Queue& queue, Blas& blas) : queue_(queue), blas_(blas) {}

  /// Whether such a matrix must be uploaded in the layout of launch/weight_tiles.h.
  [[nodiscard]] bool wants_tiles(const Matrix& matrix, const WeightRole& role) const;

  void linear(const Linear& op);
  void gated_mlp(const GatedMlp& op);
  void experts(const Experts& op);

 private:
  /// The routed experts' grouped GEMMs, and the dispatch that prepares their tokens.
  struct GroupedMlp {
    MlpGemms gemms;
    MoeDispatch dispatch;
  };

  [[nodiscard]] Format format_of(Encoding encoding) const;
  [[nodiscard]] TokenTiles dense_token_tiles(const Linear& op, std::span<const int> widths) const;

  // These three take the packed tokens, and whatever else lies between the kernels, from scratch.
  Gemm describe_gemm(const WeightView& weight, Format format, int experts, const TokenTiles& tiles, Epilogue epilogue,
                     void* out);
  MlpGemms describe_mlp(const MlpView& weights, int rows, int experts, const TokenTiles& tiles, Epilogue epilogue,
                        void* out);
  GroupedMlp describe_routed_experts(const Experts& op, int tile_tokens);

  void tiled_linear(const Linear& op, Epilogue epilogue, void* out);
  void row_major_linear(Linear op);

  void few_rows_experts(const Experts& op);
  void sm90_experts(const Experts& op);
  void sm80_experts(const Experts& op);

  Queue& queue_;
  Blas& blas_;
};

}  // namespace fresco::cuda
