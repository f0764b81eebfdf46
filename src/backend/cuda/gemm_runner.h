#pragma once

#include "backend/cuda/expert_fetcher.h"
#include "backend/cuda/launch/gemm.h"
#include "backend/cuda/launch/plain_gemm.h"
#include "backend/cuda/launch/queue.h"

namespace fresco::cuda {

/// Runs the operations that are GEMMs with the model's weights, on the kernels of the queue's architecture. The kernel
/// follows from the matrix alone, and never from the number of rows.
class GemmRunner {
 public:
  GemmRunner(Queue& queue, ExpertFetcher& fetcher) : queue_(queue), fetcher_(fetcher) {}

  /// How such a matrix must lie in memory. The view has no data yet.
  [[nodiscard]] WeightView layout_of(const Matrix& matrix, const WeightRole& role) const;

  void plain(const char* name, const PlainGemm& gemm);
  void linear(const Linear& op);
  void gated_mlp(const GatedMlp& op);
  void experts(const Experts& op);

 private:
  void tiled(const char* name, const Gemm& gemm);
  /// One dense GEMM with tiled weights, with its deltas and the rounding of its input.
  void dense(const Linear& op, bool gated);
  /// A plain matrix, or its copy in scratch if it waits in host RAM.
  WeightView on_card(const WeightView& weight);
  void run_routed(const MlpGemms& routed, int choices);
  /// Hopper's one kernel for the shared expert and the routed ones, and the shared expert's deltas.
  void run_moe(const GatedMlp& shared, const MlpGemms& routed);

  Bf16* room_for_input(const WeightView& reader, int rows);
  /// `in`, or its rounding to int8 if `reader` multiplies that.
  GemmInput input_for(const WeightView& reader, const GemmInput& in, int rows);

  // These take what lies between the GEMMs from scratch, and round the input if need be.
  MlpGemms prepare_mlp(const MlpView& weights, const GemmInput& in, const TokenLists& first, const TokenLists& second,
                       int results, Bf16* out);
  MlpGemms prepare_dense_mlp(const GatedMlp& op);
  MlpGemms prepare_routed_experts(const Experts& op);

  Queue& queue_;
  ExpertFetcher& fetcher_;
};

}  // namespace fresco::cuda
