// Both ends of a product: tokens into an `Operand`, and sums out of the accumulators.
//
// A token's 64 columns are 8 chunks of 16 bytes, or 4 as e4m3. Word `t` of chunk `j` is word `j` of the 16 columns that
// lane `t` decodes. Chunks are then exchanged by the slot's number, as Hopper's 128-byte and 64-byte swizzles do, so a
// plain copy to shared memory serves wgmma and ldmatrix alike.
#pragma once

#include "backend/cuda/sm80/decode.cuh"

namespace fresco::cuda::sm80 {

/// Where a chunk lies within its row.
__device__ inline int chunk_offset(int chunk, int slot, bool fp8) {
  return 16 * (chunk ^ (fp8 ? slot / 2 % 4 : slot % 8));
}

/// Sixteen bf16.
struct Unit {
  uint4 low;
  uint4 high;

  [[nodiscard]] __device__ float4 four(int i) const {
    const uint4 half = i < 2 ? low : high;
    return widen(i % 2 == 0 ? uint2{half.x, half.y} : uint2{half.z, half.w});
  }
  [[nodiscard]] __device__ float peak() const {
    return fmaxf(fmaxf(cuda::peak(four(0)), cuda::peak(four(1))), fmaxf(cuda::peak(four(2)), cuda::peak(four(3))));
  }
  [[nodiscard]] __device__ uint4 as_e4m3(float factor) const {
    return {pack_e4m3(four(0) * factor), pack_e4m3(four(1) * factor), pack_e4m3(four(2) * factor),
            pack_e4m3(four(3) * factor)};
  }
};

/// Calls `visit(index, unit)` for a row's units, in all lanes alike: past the row's end they are zeros.
template <int Batch, class Visit>
__device__ void for_each_unit(const Bf16* row, int count, Visit visit) {
  for (int first = 0; first < count; first += Batch * kWarpSize) {
    Unit units[Batch];
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      const int index = first + i * kWarpSize + lane_index();
      units[i] = index < count ? reinterpret_cast<const Unit*>(row)[index] : Unit{};
    }
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      if (first + i * kWarpSize < count) visit(first + i * kWarpSize + lane_index(), units[i]);
    }
  }
}

/// The scale that a warp's row needs as e4m3.
template <int Batch>
__device__ float row_scale(const Bf16* row, int columns) {
  float peak = 0;
  for_each_unit<Batch>(row, columns / 16, [&](int /*index*/, const Unit& unit) { peak = fmaxf(peak, unit.peak()); });
  return e4m3_scale(across_lanes(peak, Max{}));
}

/// One warp's work. `Batch` loads of 32 bytes are in flight for each lane.
template <int Batch>
__device__ void store_token(const Bf16* row, const Operand& to, int slot) {
  const bool fp8 = to.scales != nullptr;
  const float scale = fp8 ? row_scale<Batch>(row, to.columns) : 1;
  const float factor = 1 / scale;
  if (fp8 && lane_index() == 0) to.scales[slot] = scale;
  for_each_unit<Batch>(row, to.columns / 16, [&](int index, const Unit& unit) {
    const auto store = [&](int chunk, uint4 words) {
      words = transpose_words(words);
      if (16 * index < to.columns)
        *reinterpret_cast<uint4*>(to.at(index / 4, slot) + chunk_offset(chunk, slot, fp8)) = words;
    };
    if (fp8) {
      store(index % 4, unit.as_e4m3(factor));
    } else {
      store(index % 4, pair_columns(unit.low));
      store(index % 4 + 4, pair_columns(unit.high));
    }
  });
}

/// What one band's sums for one tile of tokens are scaled by, and where they go. Each is null if the product has none.
struct Margins {
  const float* row_scales;
  const float* token_scales;
  const int* out_rows;
};

template <Result R, int Eights>
__device__ void store_strip_as(const Product& product, const TokenTile& tile, int band, int strip,
                               const Margins& margins, const Accumulator (&sums)[Eights]) {
  const int row = strip * kStripRows + lane_index() / 4;
  const float upper_scale = deficit(product.format) * (margins.row_scales != nullptr ? margins.row_scales[row] : 1);
  const float lower_scale = deficit(product.format) * (margins.row_scales != nullptr ? margins.row_scales[row + 8] : 1);
  const int output = (band * kBandRows + strip * kStripRows + lane_index() / 4 * 2) / (R == Result::gated ? 2 : 1);
  const int outputs = product.outputs();
#pragma unroll
  for (int i = 0; i < 2 * Eights; ++i) {
    const int token = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    if (token >= tile.tokens) continue;
    const float scale = margins.token_scales != nullptr ? margins.token_scales[token] : 1;
    const float2 pair{sums[i / 2].values[i % 2] * upper_scale * scale,
                      sums[i / 2].values[2 + i % 2] * lower_scale * scale};
    const std::size_t at =
        area(margins.out_rows != nullptr ? margins.out_rows[token] : tile.first_slot + token, outputs) + output;
    if constexpr (R == Result::f32) *reinterpret_cast<float2*>(static_cast<float*>(product.out) + at) = pair;
    if constexpr (R == Result::bf16) store2(static_cast<Bf16*>(product.out) + at, pair);
    if constexpr (R == Result::gated)
      static_cast<__nv_bfloat16*>(product.out)[at] = __float2bfloat16(gated(pair.x, pair.y));
  }
}

template <int Eights>
__device__ void store_strip(const Product& product, const TokenTile& tile, int band, int strip, const Margins& margins,
                            const Accumulator (&sums)[Eights]) {
  if (product.result == Result::f32) store_strip_as<Result::f32>(product, tile, band, strip, margins, sums);
  if (product.result == Result::bf16) store_strip_as<Result::bf16>(product, tile, band, strip, margins, sums);
  if (product.result == Result::gated) store_strip_as<Result::gated>(product, tile, band, strip, margins, sums);
}

}  // namespace fresco::cuda::sm80
