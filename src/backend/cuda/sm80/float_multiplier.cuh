// Multiplies in bf16 or e4m3 (see warp_sums.cuh). Other weights are first dequantised in registers. The tokens lie in
// Hopper's swizzle.
#pragma once

#include "backend/cuda/sm80/warp_sums.cuh"

namespace fresco::cuda::sm80 {

/// `RowWords` counts the words that hold one row's group scales in a K tile.
template <Format F, int RowWords = 0>
struct FloatMultiplier {
  static constexpr Budget kBudget = F == Format::fp8_as_bf16 || F == Format::nvfp4 ? kGemmBudget : kLargeTileGemmBudget;
  static constexpr int kTokenBytes = kKTileTokenBytes;
  static constexpr int kWeightBytes =
      k_tile_code_bytes(kCodeBits<F>) + kBlockTileRows * RowWords * sizeof(std::uint32_t);

  static __device__ int token_offset(int token, int chunk) { return swizzled_offset(token, chunk); }

  template <int Width>
  static __device__ void multiply(const Gemm& gemm, const std::byte* stage, int /*tokens*/, Sums& sums) {
    WeightFragments a[kTilesPerWarp];
#pragma unroll
    for (int i = 0; i < kTilesPerWarp; ++i) load_warp_tile(gemm, stage + Width * kTokenBytes, own_warp_tile(i), a[i]);

    const LdmatrixPlace own = place_in_nk();
#pragma unroll
    for (int step = 0; step < kMmaSteps; ++step) {
      const std::byte* first = stage + token_offset(own.row, 2 * step + own.column / kChunkBf16);
#pragma unroll
      for (int token = 0; token < Width; token += kWidthStep) {
        const Fragment b = ldmatrix(first + token * kTokenBytes);
#pragma unroll
        for (int i = 0; i < kTilesPerWarp; ++i) {
          if constexpr (F == Format::fp8) {
            mma_e4m3(&sums[i][token / kMmaN], a[i][step], b);
          } else {
            mma_bf16(&sums[i][token / kMmaN], a[i][step], b);
          }
        }
      }
    }
  }

 private:
  static __device__ void load_warp_tile(const Gemm& gemm, const std::byte* k_tile, int warp_tile, WeightFragments& a) {
    if constexpr (needs_dequantising(F)) {
      using Stored = StoredWeights<F, (RowWords > 1)>;
      Stored stored;
      stored.load(gemm.scaling, Stored::Place::of(gemm.scaling, warp_tile) + shared_address(k_tile));
      stored.dequantise(gemm.scaling, a);
    } else {
      const LdmatrixPlace own = place_in_kn();  // An A operand is loaded as a transposed B operand is.
#pragma unroll
      for (int step = 0; step < kMmaSteps; ++step) {
        a[step] =
            ldmatrix(k_tile + swizzled_offset(warp_tile * kWarpTileRows + own.row, 2 * step + own.column / kChunkBf16));
      }
    }
  }
};

}  // namespace fresco::cuda::sm80
