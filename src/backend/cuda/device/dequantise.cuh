// Turns a K tile of weights into tensor-core A operands in registers. launch/weight_tiles.h gives the layout.
//
// There is no conversion from integer to float. An integer of up to eight bits, read as a bf16, is that integer times
// 2^-133. An affine weight therefore takes one mask and one multiply-add, whose scale makes up for the 2^-133. That
// rounds the weight to bf16 once. The other encodings are exact.
#pragma once

#include <cstring>

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/launch/gemm.h"

namespace fresco::cuda {

/// The mma instructions that it takes to cross a K tile.
constexpr int kMmaSteps = kKTileTokenBytes / kMmaKBytes;

/// One warp tile of a K tile, as the A operand of each mma step.
using WeightFragments = Fragment[kMmaSteps];
static_assert(kRegistersOf<WeightFragments> == kLaneRegisters);

template <Format F>
constexpr int kCodeBits = code_bits(F);  // NOLINT(modernize-avoid-c-style-cast): the substituted `F` is no cast

/// Dequantised weights are too small by this factor, and the epilogue multiplies by it. A scale that made up for all
/// of a tiny code's exponent would overflow bf16.
constexpr __device__ float epilogue_factor(Format format) {
  if (format == Format::bf16 || format == Format::fp8 || format == Format::fp8_as_bf16) return 1;
  return format == Format::nvfp4 ? 0x1p8F : 0x1p32F;
}

struct Bf16x2 {
  std::uint32_t bits;

  static constexpr __device__ Bf16x2 both(float value) { return {to_bf16(value).bits * kBothHalves}; }
  static constexpr __device__ Bf16x2 of(float low, float high) {
    return {to_bf16(low).bits | std::uint32_t{to_bf16(high).bits} << 16U};
  }

  [[nodiscard]] __device__ Bf16x2 multiply_add(Bf16x2 factor, Bf16x2 term) const {
    Bf16x2 result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result.bits) : "r"(bits), "r"(factor.bits), "r"(term.bits));
    return result;
  }
  [[nodiscard]] __device__ Bf16x2 low_twice() const {
    Bf16x2 result;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {low, low}; }" : "=r"(result.bits) : "r"(bits));
    return result;
  }
  [[nodiscard]] __device__ Bf16x2 high_twice() const {
    Bf16x2 result;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, high}; }" : "=r"(result.bits) : "r"(bits));
    return result;
  }
  /// Ampere has no plain multiplication for bf16. Adding -0 changes no value.
  [[nodiscard]] __device__ Bf16x2 times(Bf16x2 factor) const { return multiply_add(factor, both(-0.0F)); }
};

/// Widens the e4m3 in byte `byte` of each half.
__device__ inline Bf16x2 widen_e4m3(std::uint32_t bits, int byte) {
  // From right to left, each digit of the selector names a byte of the result. Adding 8 repeats that byte's sign.
  std::uint32_t sign_extended = 0;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(sign_extended) : "r"(bits), "r"(0xA280 + 0x1111 * byte));
  // A bf16's exponent has four more bits, and a bias that is larger by 120.
  constexpr std::uint32_t kSignAndMagnitude = 0x87F0U * kBothHalves;
  return Bf16x2{(sign_extended << 4U) & kSignAndMagnitude}.times(Bf16x2::both(0x1p120F));
}

constexpr bool is_affine(Format format) {
  return format == Format::affine3 || format == Format::affine4 || format == Format::affine8;
}

/// A lane's part of one warp tile, as it is stored. With `SmallGroups`, a row has several affine groups in a K tile.
template <Format F, bool SmallGroups>
class StoredWeights {
 public:
  /// Where a lane's words lie in shared memory.
  struct Place {
    std::uint32_t codes;
    std::uint32_t scales;
    int scale_groups;  ///< A row's quantisation groups in the K tile.

    /// In a K tile at address 0.
    static __device__ Place of(int scale_groups, int warp_tile) {
      constexpr int kWordBytes = sizeof(std::uint32_t);
      const int row_pair = warp_tile * kMmaHalfM + lane_index() / kQuadLanes;
      const int codes = warp_tile * warp_tile_bytes(kBits) + word_index(kBits, lane_index(), 0) * kWordBytes;
      const int scales = k_tile_code_bytes(kBits) + 2 * row_pair * (SmallGroups ? scale_groups : 1) * kWordBytes;
      return {static_cast<std::uint32_t>(codes), static_cast<std::uint32_t>(scales), scale_groups};
    }
    __device__ Place operator+(std::uint32_t bytes) const { return {codes + bytes, scales + bytes, scale_groups}; }
  };

  __device__ void load(const Place& place) {
    constexpr int kLoadWords = kBits % 4 == 0 ? 4 : 1;
#pragma unroll
    for (int word = 0; word < kBits; word += kLoadWords) {
      load_shared<kLoadWords>(place.codes + word_index(kBits, 0, word) * sizeof(std::uint32_t), &words_[word]);
    }
    if constexpr (SmallGroups) {
#pragma unroll
      for (int i = 0; i < 2 * kMmaSteps; ++i) {
        load_shared<1>(place.scales + ((i * place.scale_groups) & ~3), &scales_[i / kMmaSteps][i % kMmaSteps]);
      }
    } else if constexpr (F != Format::fp8_as_bf16) {
      load_shared<2>(place.scales, &scales_[0][0]);
    }
  }

  __device__ void dequantise(WeightFragments& fragments) const {
#pragma unroll
    for (int index = 0; index < kLaneRegisters; ++index) {
      fragments[index / 4].registers[index % 4] = scaled(pair(index), index / 4, index % 2).bits;
    }
  }

 private:
  static constexpr int kBits = kCodeBits<F>;

  /// The two codes of register `index`, as bf16 that still lack their group's scale.
  [[nodiscard]] __device__ Bf16x2 pair(int index) const {
    const int word = index * kBits / kHalfBits;
    const int shift = index * kBits % kHalfBits;
    const auto low_bits = [](int count) { return ((1U << count) - 1) * kBothHalves; };
    if constexpr (F == Format::fp8_as_bf16) {
      return widen_e4m3(words_[word], index % 2);
    } else if constexpr (F == Format::affine8) {
      return {__byte_perm(words_[word], 0, index % 2 == 0 ? 0x4240 : 0x4341)};  // Byte 4 is a zero.
    } else if constexpr (F == Format::affine4) {
      // Two registers share one shift. Those of a lane's second row thus stay 16 times too large.
      return {(words_[word] >> (shift / 8 * 8)) & (low_bits(kBits) << (shift % 8))};
    } else if constexpr (F == Format::nvfp4) {
      // One multiplication makes two copies of an e2m1. The mask keeps the sign of the first as bit 15, and the
      // magnitude of the second as bits 8 to 6. As a bf16, that is the code's value times 2^-126.
      constexpr std::uint32_t kTwoCopies = (1U << 12U) + (1U << 6U);
      constexpr std::uint32_t kSignAndMagnitude = 0x81C0U * kBothHalves;
      return {(((words_[word] >> shift) & low_bits(kBits)) * kTwoCopies) & kSignAndMagnitude};
    } else {
      // A code may go on in the next word.
      const int here = min(kBits, kHalfBits - shift);
      const std::uint32_t start = (words_[word] >> shift) & low_bits(here);
      return {here == kBits ? start : start | (words_[word + 1] & low_bits(kBits - here)) << here};
    }
  }

  /// The half says which of the lane's two rows the codes are from.
  [[nodiscard]] __device__ Bf16x2 scaled(Bf16x2 codes, int step, int half) const {
    if constexpr (F == Format::fp8_as_bf16) {
      return codes;
    } else if constexpr (F == Format::nvfp4) {
      // Each step is a group, whose scale is one byte.
      const Bf16x2 two_scales =
          widen_e4m3(scales_[half][0], step % 2).times(Bf16x2::both(0x1p126F / epilogue_factor(F)));
      return codes.times(step < 2 ? two_scales.low_twice() : two_scales.high_twice());
    } else {
      // A group has its scale in the lower half, and its offset in the upper. The scale's factor is 2^133, which a
      // float can hold only after the division.
      const float scale_factor = 0x1p127F / epilogue_factor(F) * (F == Format::affine4 && half == 1 ? 0x1p2F : 0x1p6F);
      const Bf16x2 stored{scales_[half][SmallGroups ? step : 0]};
      const Bf16x2 group = stored.times(Bf16x2::of(scale_factor, 1 / epilogue_factor(F)));
      return codes.multiply_add(group.low_twice(), group.high_twice());
    }
  }

  std::uint32_t words_[kBits];
  std::uint32_t scales_[2][SmallGroups ? kMmaSteps : 1];
};

/// Calls `visit.operator()<StoredWeights>()` with the type that reads this format.
template <Format F, class Visit>
__device__ __forceinline__ void with_stored_weights(int scale_groups, Visit visit) {
  if constexpr (is_affine(F)) {
    if (scale_groups > 1) return visit.template operator()<StoredWeights<F, true>>();
  }
  visit.template operator()<StoredWeights<F, false>>();
}

}  // namespace fresco::cuda
