// Both ends of a product: tokens into an `Operand`, and sums out of the accumulators.
//
// A token's 64 columns are 8 chunks of 16 bytes, or 4 as e4m3. Word `t` of chunk `j` is word `j` of the 16 columns that
// lane `t` decodes. Chunks are then exchanged by the slot's number, as Hopper's 128-byte and 64-byte swizzles do, so a
// plain copy to shared memory serves wgmma and ldmatrix alike.
#pragma once

#include "backend/cuda/device/dequantise.cuh"

namespace fresco::cuda::sm80 {

/// Where a chunk lies within its row.
__device__ inline int chunk_offset(int chunk, int slot, bool fp8) {
  return 16 * (chunk ^ (fp8 ? slot / 2 % 4 : slot % 8));
}

/// Where one of a bf16 token's 64 columns lies within its row.
__device__ inline int column_offset(int column, int slot) {
  return chunk_offset(column % 4 + column / 8 % 2 * 4, slot, false) + column / 16 * 4 + column / 4 % 2 * 2;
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
  /// As an operand holds it; e4m3 only needs `low`. The whole warp must call it.
  [[nodiscard]] __device__ Unit encoded(bool fp8, float factor) const {
    if (!fp8) return {transpose_words(pair_columns(low)), transpose_words(pair_columns(high))};
    return {transpose_words({pack_e4m3(four(0) * factor), pack_e4m3(four(1) * factor), pack_e4m3(four(2) * factor),
                             pack_e4m3(four(3) * factor)})};
  }
  /// Once it is encoded.
  __device__ void store(const Operand& to, int slot, int index) const {
    if (16 * index >= to.columns) return;
    std::byte* row = to.at(index / 4, slot);
    *reinterpret_cast<uint4*>(row + chunk_offset(index % 4, slot, to.is_fp8())) = low;
    if (!to.is_fp8()) *reinterpret_cast<uint4*>(row + chunk_offset(index % 4 + 4, slot, false)) = high;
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
  const float scale = to.is_fp8() ? row_scale<Batch>(row, to.columns) : 1;
  if (to.is_fp8() && lane_index() == 0) to.scales[slot] = scale;
  for_each_unit<Batch>(row, to.columns / 16, [&](int index, const Unit& unit) {
    unit.encoded(to.is_fp8(), 1 / scale).store(to, slot, index);
  });
}

/// What one band's sums for one tile of tokens are scaled by, and where they go. Each is null if the product has none.
struct Margins {
  const float* row_scales;
  const float* token_scales;
  const int* out_rows;  ///< Only for bf16.
};

/// A lane has two neighbouring tokens of every eight.
template <Result R, int Eights>
__device__ void store_strip_as(const Product& product, const TokenTile& tile, int band, int strip,
                               const Margins& margins, const Accumulator (&sums)[Eights]) {
  const int lane = afresh(thread_index()) % kWarpSize;
  const int row = strip * kStripRows + lane / 4;
  const float upper_scale = deficit(product.format) * (margins.row_scales != nullptr ? margins.row_scales[row] : 1);
  const float lower_scale = deficit(product.format) * (margins.row_scales != nullptr ? margins.row_scales[row + 8] : 1);
  const int column = (strip * kStripRows + lane / 4 * 2) / (R >= Result::gated ? 2 : 1);
  const int outputs = product.outputs();
  const int first_token = lane % 4 * 2;
  const int first_slot = tile.first_slot + first_token;
  const int tokens_left = tile.tokens - first_token;
#pragma unroll
  for (int eight = 0; eight < Eights; ++eight) {
    if (8 * eight >= tile.tokens) break;
    float2 scales{1, 1};
    int2 rows{first_slot + 8 * eight, first_slot + 8 * eight + 1};
    if (margins.token_scales != nullptr)
      scales = reinterpret_cast<const float2*>(margins.token_scales + first_token)[4 * eight];
    if (R == Result::bf16 && margins.out_rows != nullptr)
      rows = reinterpret_cast<const int2*>(margins.out_rows + first_token)[4 * eight];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float scale = i == 0 ? scales.x : scales.y;
      const float2 pair{sums[eight].values[i] * upper_scale * scale, sums[eight].values[2 + i] * lower_scale * scale};
      const auto put = [&]<class T>(T value, void* place) {
        if (8 * eight + i < tokens_left) *static_cast<T*>(place) = value;
      };
      const std::size_t at =
          area(i == 0 ? rows.x : rows.y, outputs) + band * kBandRows / (R >= Result::gated ? 2 : 1) + column;
      if constexpr (R == Result::f32) put(pair, static_cast<float*>(product.out) + at);
      if constexpr (R == Result::bf16) put(pack_bf16(pair.x, pair.y), static_cast<Bf16*>(product.out) + at);
      if constexpr (R == Result::gated)
        put(__float2bfloat16(gated(pair.x, pair.y)), static_cast<Bf16*>(product.out) + at);
      if constexpr (R == Result::gated_operand) {
        static_assert(kBandRows == 2 * kTileColumns, "a band gives one tile of the next product's depth");
        const Operand next{.data = static_cast<std::byte*>(product.out), .slots = product.in.slots};
        put(__float2bfloat16(gated(pair.x, pair.y)),
            next.at(band, first_slot + i) + column_offset(column, first_token + i) + 8 * eight * next.row_bytes());
      }
    }
  }
}

template <int Eights>
__device__ void store_strip(const Product& product, const TokenTile& tile, int band, int strip, const Margins& margins,
                            const Accumulator (&sums)[Eights]) {
  if (product.result == Result::f32) store_strip_as<Result::f32>(product, tile, band, strip, margins, sums);
  if (product.result == Result::bf16) store_strip_as<Result::bf16>(product, tile, band, strip, margins, sums);
  if (product.result == Result::gated) store_strip_as<Result::gated>(product, tile, band, strip, margins, sums);
  if (product.result == Result::gated_operand)
    store_strip_as<Result::gated_operand>(product, tile, band, strip, margins, sums);
}

}  // namespace fresco::cuda::sm80
