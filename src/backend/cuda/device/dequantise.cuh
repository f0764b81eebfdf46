// Turns a K tile of weights into tensor-core A operands in registers. launch/weight_tiles.h gives the layout.
//
// There is no conversion from integer to float. An integer of up to eight bits, read as a bf16, is that integer times
// 2^-133. A weight therefore takes one mask and one multiply-add, whose scale makes up for the 2^-133. That rounds the
// weight to bf16 once. A table's codes first become integers of eight bits. FP8 and NVFP4 are exact.
#pragma once

#include <cstring>

#include "backend/cuda/device/codes.cuh"
#include "backend/cuda/device/numbers.cuh"

namespace fresco::cuda {

/// The mma instructions that it takes to cross a K tile.
constexpr int kMmaSteps = kKTileTokenBytes / kMmaKBytes;

/// One warp tile of a K tile, as the A operand of each mma step.
using WeightFragments = Fragment[kMmaSteps];
static_assert(kRegistersOf<WeightFragments> == kLaneRegisters);

template <Format F>
constexpr int kCodeBits = code_bits(F);  // NOLINT(modernize-avoid-c-style-cast): the substituted `F` is no cast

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
  const std::uint32_t sign_extended = permute_bytes(bits, 0, 0xA280 + 0x1111 * byte);
  // A bf16's exponent has four more bits, and a bias that is larger by 120.
  constexpr std::uint32_t kSignAndMagnitude = 0x87F0U * kBothHalves;
  return Bf16x2{(sign_extended << 4U) & kSignAndMagnitude}.times(Bf16x2::both(0x1p120F));
}

/// A lane's part of one warp tile, as it is stored. With `SmallGroups`, a row's scales may take more than a word of a K
/// tile.
template <Format F, bool SmallGroups>
class StoredWeights {
 public:
  /// Where a lane's words lie in shared memory.
  struct Place {
    std::uint32_t codes;
    std::uint32_t scales;

    /// In a K tile at address 0.
    static __device__ Place of(const Scaling& scaling, int warp_tile) {
      const int scales = k_tile_code_bytes(kBits) + own_scales_offset(SmallGroups ? scaling.row_words : 1, warp_tile);
      return {static_cast<std::uint32_t>(own_codes_offset(kBits, warp_tile)), static_cast<std::uint32_t>(scales)};
    }
    __device__ Place operator+(std::uint32_t bytes) const { return {codes + bytes, scales + bytes}; }
  };

  __device__ void load(const Scaling& scaling, const Place& place) {
    load_code_words(place.codes, words_);
    if constexpr (SmallGroups) {
#pragma unroll
      for (int i = 0; i < 2 * kMmaSteps; ++i) {
        load_shared<1>(place.scales + ((i * scaling.row_words) & ~3), &scales_[i / kMmaSteps][i % kMmaSteps]);
      }
    } else if constexpr (F != Format::fp8_as_bf16) {
      load_shared<2>(place.scales, &scales_[0][0]);
    }
  }

  __device__ void dequantise(const Scaling& scaling, WeightFragments& fragments) const {
#pragma unroll
    for (int index = 0; index < kLaneRegisters; ++index) {
      fragments[index / 4].registers[index % 4] = scaled(scaling, pair(scaling, index), index / 4, index % 2).bits;
    }
  }

 private:
  static constexpr int kBits = kCodeBits<F>;
  static constexpr bool kMayBeCentred = SmallGroups && may_be_centred(F);
  /// This is 2^133 over the shortfall. A float can hold it only after the division.
  static constexpr float kScaleFactor = 0x1p127F / kDequantisedShortfall * 0x1p6F;

  /// The two codes of register `index`, as bf16 that still lack their group's scale.
  [[nodiscard]] __device__ Bf16x2 pair(const Scaling& scaling, int index) const {
    const int word = index * kBits / kHalfBits;
    const int shift = index * kBits % kHalfBits;
    const auto low_bits = [](int count) { return ((1U << count) - 1) * kBothHalves; };
    const auto two_bytes = [&](std::uint32_t four) { return __byte_perm(four, 0, index % 2 == 0 ? 0x4240 : 0x4341); };
    if constexpr (F == Format::fp8_as_bf16) {
      return widen_e4m3(words_[word], index % 2);
    } else if constexpr (F == Format::integer8) {
      return {two_bytes(words_[word])};
    } else if constexpr (F == Format::table4) {
      return {two_bytes(look_up(scaling.table, words_[word], index / 2 % 2))};
    } else if constexpr (F == Format::nvfp4) {
      // One multiplication makes two copies of an e2m1. The mask keeps the sign of the first as bit 15, and the
      // magnitude of the second as bits 8 to 6. As a bf16, that is the code's value times 2^-126.
      constexpr std::uint32_t kTwoCopies = (1U << 12U) + (1U << 6U);
      constexpr std::uint32_t kSignAndMagnitude = 0x81C0U * kBothHalves;
      return {(((words_[word] >> shift) & low_bits(kBits)) * kTwoCopies) & kSignAndMagnitude};
    } else if constexpr (F == Format::integer4) {
      // Two registers share one shift. Those of a lane's second row thus stay 16 times too large.
      return {(words_[word] >> (shift / 8 * 8)) & (low_bits(kBits) << (shift % 8))};
    } else {
      // A code may go on in the next word.
      const int here = min(kBits, kHalfBits - shift);
      const std::uint32_t start = (words_[word] >> shift) & low_bits(here);
      return {here == kBits ? start : start | (words_[word + 1] & low_bits(kBits - here)) << here};
    }
  }

  /// The half says which of the lane's two rows the codes are from.
  [[nodiscard]] __device__ Bf16x2 scaled(const Scaling& scaling, Bf16x2 codes, int step, int half) const {
    if constexpr (F == Format::fp8_as_bf16) {
      return codes;
    } else if constexpr (F == Format::nvfp4) {
      // Each step is a group, whose scale is one byte.
      const Bf16x2 two_scales = widen_e4m3(scales_[half][0], step % 2).times(Bf16x2::both(0x1p126F / kNvfp4Shortfall));
      return codes.times(step < 2 ? two_scales.low_twice() : two_scales.high_twice());
    } else if constexpr (F == Format::table4) {
      // The lower half has the scale for the first two steps, and the upper half for the last two.
      constexpr float kCodeOfZero = 128;
      const Bf16x2 stored{scales_[half][0]};
      const Bf16x2 scales = stored.times(Bf16x2::both(kScaleFactor));
      const Bf16x2 offsets = stored.times(Bf16x2::both(-kCodeOfZero / kDequantisedShortfall));
      return step < 2 ? codes.multiply_add(scales.low_twice(), offsets.low_twice())
                      : codes.multiply_add(scales.high_twice(), offsets.high_twice());
    } else {
      // A group has its scale in the lower half, and its offset in the upper. A centred one has only a scale.
      Bf16x2 stored{scales_[half][SmallGroups ? step : 0]};
      constexpr Bf16x2 kFactors = Bf16x2::of(kScaleFactor, 1 / kDequantisedShortfall);
      Bf16x2 factors =
          F == Format::integer4 && half == 1 ? Bf16x2::of(kScaleFactor / 16, 1 / kDequantisedShortfall) : kFactors;
      if (kMayBeCentred && scaling.centred) {
        stored = step % 2 == 0 ? stored.low_twice() : stored.high_twice();
        factors = Bf16x2::of(kScaleFactor, -(1 << (kBits - 1)) / kDequantisedShortfall);
      }
      const Bf16x2 group = stored.times(factors);
      return codes.multiply_add(group.low_twice(), group.high_twice());
    }
  }

  std::uint32_t words_[kBits];
  std::uint32_t scales_[2][SmallGroups ? kMmaSteps : 1];
};

/// Calls `visit.operator()<StoredWeights>()` with the type that reads these weights. The rarer widths of code have no
/// variant for large groups, which keeps the kernels small.
template <Format F, class Visit>
__device__ __forceinline__ void with_stored_weights(int groups, Visit visit) {
  constexpr bool kHasLargeGroups = F != Format::integer5 && F != Format::integer6;
  if constexpr (is_integer(F)) {
    if (!kHasLargeGroups || groups > 1) return visit.template operator()<StoredWeights<F, true>>();
  }
  if constexpr (kHasLargeGroups) visit.template operator()<StoredWeights<F, false>>();
}

}  // namespace fresco::cuda
