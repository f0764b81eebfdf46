// The arithmetic at the end of every GEMM with tiled weights: the scales, LoRA's deltas, and GeGLU if the matrix is
// gated.
//
// A lane holds two rows, and two neighbouring tokens of each N tile. Those rows are neighbouring outputs, or the gate
// and the up projection of one output.
#pragma once

#include <type_traits>

#include "backend/cuda/device/dequantise.cuh"
#include "backend/cuda/device/lora.cuh"

namespace fresco::cuda {

/// Which of a block tile's pairs of rows the lane holds.
__device__ inline int own_row_pair(int warp_tile) {
  return warp_tile * kMmaHalfM + prevent_hoisting(thread_index()) % kWarpSize / kQuadLanes;
}

/// What the sums of the lane's two rows must be multiplied by. `row_scales` are the block tile's. They are read only if
/// the GEMM has any.
__device__ inline float2 own_row_scales(const Gemm& gemm, const float* row_scales, int warp_tile) {
  float2 scales{1, 1};
  if (gemm.has_row_scales) scales = reinterpret_cast<const float2*>(row_scales)[own_row_pair(warp_tile)];
  return {scales.x * gemm.output_factor, scales.y * gemm.output_factor};
}

/// Turns a warp tile's sums, which already have their tokens' scales, into the GEMM's values.
template <int NTiles>
__device__ __forceinline__ void finish_sums(const Gemm& gemm, const TokenTile& tile, int block_tile, int warp_tile,
                                            const float* row_scales, Accumulator (&sums)[NTiles]) {
  const auto [upper, lower] = own_row_scales(gemm, row_scales, warp_tile);
#pragma unroll
  for (Accumulator& sum : sums) {
    const float* own = sum.values;
    sum = {{own[0] * upper, own[1] * upper, own[2] * lower, own[3] * lower}};
  }
  if (!gemm.shrunk.lora.is_set()) return;
  await_inputs();  // A GEMM that has started early has not yet waited for the shrunk values.
  add_deltas(gemm.shrunk, gemm.gated, block_tile * kWarpTilesPerBlockTile + warp_tile, tile, sums);
}

/// What a lane stores of those values.
template <bool Gated>
struct LaneEpilogue {
  /// For one token: one bf16, or two.
  using Result = std::conditional_t<Gated, __nv_bfloat16, std::uint32_t>;
  static constexpr int kBlockTileOutputs = kBlockTileRows / (Gated ? 2 : 1);

  /// Where the lane's result lies among the block tile's outputs.
  static __device__ int first_output(int warp_tile) { return (Gated ? 1 : 2) * own_row_pair(warp_tile); }

  /// The result for one token, from the values of the lane's two rows.
  static __device__ Result result(float upper, float lower) {
    if constexpr (Gated) {
      return __float2bfloat16(geglu(upper, lower));
    } else {
      return to_bf16x2(upper, lower);
    }
  }
};

}  // namespace fresco::cuda
