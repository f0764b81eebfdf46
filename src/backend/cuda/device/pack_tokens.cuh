// Writes row-major bf16 activations as a GEMM's `PackedTokens`, and quantises them to e4m3 if the GEMM wants that.
//
// A token's part of a K tile is 8 chunks of bf16, or 4 of e4m3. Its 64 columns are permuted twice:
//
//   1. To match the weights. Lane `t` of a quad dequantises run `t`, which is 16 neighbouring columns. Tensor cores
//      give that lane word `t` of each chunk. So word `j` of run `t` is stored as word `t` of chunk `j`.
//   2. To avoid bank conflicts. The chunks are swizzled by the token's index, exactly as in Hopper's 128-byte and
//      64-byte swizzles. A plain copy to shared memory then serves both wgmma and ldmatrix.
#pragma once

#include "backend/cuda/device/dequantise.cuh"
#include "backend/cuda/device/reduce.cuh"

namespace fresco::cuda {

constexpr int kRunColumns = 16;
constexpr int kRunsPerKTile = kKTileColumns / kRunColumns;

/// Where a chunk lies within a token's part of a K tile, in bytes.
__device__ inline int swizzled_chunk_offset(int chunk, int token, bool fp8) {
  const int swizzle = fp8 ? token / 2 % 4 : token % 8;
  return kChunkBytes * (chunk ^ swizzle);
}

/// Where one column lies within a bf16 token's part of a K tile, in bytes.
__device__ inline int packed_column_offset(int column, int token) {
  // Each eight columns of a run make four words, which pair the columns `i` and `i + 4`.
  const int word_in_run = column % 4 + column / 8 % 2 * 4;
  const int chunk_offset = swizzled_chunk_offset(word_in_run, token, false);
  const int word_offset = column / kRunColumns * 4;
  const int half_offset = column / 4 % 2 * 2;
  return chunk_offset + word_offset + half_offset;
}

/// Sixteen neighbouring columns of a token, as bf16.
struct ColumnRun {
  uint4 low;
  uint4 high;

  [[nodiscard]] __device__ float4 quarter(int i) const {
    const uint4 half = i < 2 ? low : high;
    return from_bf16x4(i % 2 == 0 ? uint2{half.x, half.y} : uint2{half.z, half.w});
  }

  [[nodiscard]] __device__ float abs_max() const {
    const auto of = [&](int i) { return cuda::abs_max(quarter(i)); };
    return fmaxf(fmaxf(of(0), of(1)), fmaxf(of(2), of(3)));
  }

  /// Turns a quad's four runs into the chunks of their K tile. Each lane gets two chunks of bf16, or in `low` one chunk
  /// of e4m3, whose values are multiplied by `fp8_factor`. The whole warp must call it.
  [[nodiscard]] __device__ ColumnRun packed(bool fp8, float fp8_factor) const {
    if (!fp8) return {quad_transpose(pair_columns(low)), quad_transpose(pair_columns(high))};
    const auto codes = [&](int i) { return to_e4m3x4(quarter(i) * fp8_factor); };
    return {quad_transpose({codes(0), codes(1), codes(2), codes(3)})};
  }

  /// Stores the result of `packed`. `run` counts the token's runs, and may lie past their end.
  __device__ void store(const PackedTokens& to, int token, int run) const {
    if (kRunColumns * run >= to.columns) return;
    std::byte* chunks = to.at(run / kRunsPerKTile, token);
    const int chunk = run % kRunsPerKTile;
    *reinterpret_cast<uint4*>(chunks + swizzled_chunk_offset(chunk, token, to.is_fp8())) = low;
    if (to.is_fp8()) return;
    *reinterpret_cast<uint4*>(chunks + swizzled_chunk_offset(chunk + kRunsPerKTile, token, false)) = high;
  }
};

/// How many runs each lane must load at once for a warp to load `columns` columns in one go.
constexpr int runs_per_lane(int columns) { return ceil_div(columns, kRunColumns * kWarpSize); }

/// A warp calls `visit(index, run)` for each of a token's `count` runs, with `RunsInFlight` loads in flight in each
/// lane. All lanes make each call, so that it may shuffle. Those that are past the end get zeros.
template <int RunsInFlight, class Visit>
__device__ void for_each_run(const Bf16* values, int count, Visit visit) {
  for (int first = 0; first < count; first += RunsInFlight * kWarpSize) {
    ColumnRun runs[RunsInFlight];
#pragma unroll
    for (int i = 0; i < RunsInFlight; ++i) {
      const int index = first + i * kWarpSize + lane_index();
      runs[i] = index < count ? reinterpret_cast<const ColumnRun*>(values)[index] : ColumnRun{};
    }
#pragma unroll
    for (int i = 0; i < RunsInFlight; ++i) {
      if (first + i * kWarpSize < count) visit(first + i * kWarpSize + lane_index(), runs[i]);
    }
  }
}

/// A warp finds the e4m3 scale of one token.
template <int RunsInFlight>
__device__ float token_scale(const Bf16* values, int columns) {
  float largest = 0;
  for_each_run<RunsInFlight>(values, columns / kRunColumns,
                             [&](int /*index*/, const ColumnRun& run) { largest = fmaxf(largest, run.abs_max()); });
  return e4m3_scale(warp_reduce(largest, Max{}));
}

/// A warp packs one token.
template <int RunsInFlight>
__device__ void pack_token(const Bf16* values, const PackedTokens& to, int token) {
  const float scale = to.is_fp8() ? token_scale<RunsInFlight>(values, to.columns) : 1;
  if (to.is_fp8() && lane_index() == 0) to.scales[token] = scale;
  for_each_run<RunsInFlight>(values, to.columns / kRunColumns, [&](int index, const ColumnRun& run) {
    run.packed(to.is_fp8(), 1 / scale).store(to, token, index);
  });
}

}  // namespace fresco::cuda
