// The arithmetic at the end of every GEMM with tiled weights: the scales, and GeGLU if the matrix is gated.
//
// A lane holds two rows, and two neighbouring tokens of each N tile. Those rows are neighbouring outputs, or the gate
// and the up projection of one output.
#pragma once

#include <type_traits>

#include "backend/cuda/device/dequantise.cuh"

namespace fresco::cuda {

template <bool Gated>
class LaneEpilogue {
 public:
  /// What a lane stores for one token: one bf16, or two.
  using Result = std::conditional_t<Gated, __nv_bfloat16, std::uint32_t>;
  static constexpr int kBlockTileOutputs = kBlockTileRows / (Gated ? 2 : 1);

  /// `row_scales` are the block tile's. They are read only if the GEMM has any.
  __device__ LaneEpilogue(const Gemm& gemm, const float* row_scales, int warp_tile)
      : row_pair_(warp_tile * kMmaHalfM + prevent_hoisting(thread_index()) % kWarpSize / kQuadLanes) {
    if (gemm.has_row_scales) scales_ = reinterpret_cast<const float2*>(row_scales)[row_pair_];
    scales_.x *= gemm.output_factor;
    scales_.y *= gemm.output_factor;
  }

  /// Where the lane's result lies among the block tile's outputs.
  [[nodiscard]] __device__ int first_output() const { return Gated ? row_pair_ : 2 * row_pair_; }

  /// The result for one token, from the sums of the lane's two rows times the token's scale.
  [[nodiscard]] __device__ Result result(float upper, float lower) const {
    const float first = upper * scales_.x;
    const float second = lower * scales_.y;
    if constexpr (Gated) {
      return __float2bfloat16(geglu(first, second));
    } else {
      return to_bf16x2(first, second);
    }
  }

 private:
  int row_pair_;
  float2 scales_{1, 1};
};

}  // namespace fresco::cuda
