// Turns a K tile of weights into tensor-core A operands in registers. launch/weight_tiles.h gives the layout.
//
// Codes become bf16 by bit operations, two at a time. One mask picks codes `i` and `i + 4` out of a word of eight
// nibbles, so a register always pairs the columns `i` and `i + 4`, and the tokens are packed in that order too.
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

// NOLINTBEGIN(modernize-avoid-c-style-cast): clang-tidy takes the substituted `F` for a cast
/// The mma instructions that it takes to cross a K tile.
template <Format F>
constexpr int kMmaSteps = F == Format::fp8 ? 2 : 4;

/// The size of one packed token's part of a K tile.
template <Format F>
constexpr int kTokenBytes = kMmaSteps<F> * kMmaKBytes;

template <Format F>
constexpr int kCodeBits = code_bits(F);
// NOLINTEND(modernize-avoid-c-style-cast)

/// Dequantised weights are too small by this factor, and the epilogue multiplies by it. A scale that made up for all
/// of a tiny code's exponent would overflow bf16.
constexpr __device__ float epilogue_factor(Format format) {
  if (format == Format::bf16 || format == Format::fp8 || format == Format::fp8_as_bf16) return 1;
  return format == Format::nvfp4 ? 0x1p8F : 0x1p32F;
}

/// Multiplying a 16-bit pattern by this repeats it in both halves of a word.
constexpr std::uint32_t kBothHalves = 0x10001;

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
  /// Ampere has no plain multiplication for bf16. Adding -0 changes no value.
  [[nodiscard]] __device__ Bf16x2 times(Bf16x2 factor) const { return multiply_add(factor, both(-0.0F)); }
};

// Selectors for `__byte_perm(a, b, selector)`. From right to left, each digit names a byte of the result: 0 to 3 are
// the bytes of `a`, and 4 to 7 those of `b`.
constexpr int kLowHalves = 0x5410;
constexpr int kHighHalves = 0x7632;
constexpr int kLowHalfTwice = 0x1010;
constexpr int kHighHalfTwice = 0x3232;
constexpr int kInterleaveLowBytes = 0x5140;
constexpr int kInterleaveHighBytes = 0x7362;
constexpr int kZeroExtendLowBytes = 0x4140;  // With a `b` of zero, as the next.
constexpr int kZeroExtendHighBytes = 0x4342;
/// Fills the low half with byte `i` of `a`, and the high half with byte `i` of `b`.
constexpr __device__ int byte_of_each(int i) { return 0x4400 + 0x1111 * i; }

/// Reorders eight bf16 so that word `i` pairs the columns `i` and `i + 4`.
__device__ inline uint4 pair_columns(uint4 columns) {
  return {__byte_perm(columns.x, columns.z, kLowHalves), __byte_perm(columns.x, columns.z, kHighHalves),
          __byte_perm(columns.y, columns.w, kLowHalves), __byte_perm(columns.y, columns.w, kHighHalves)};
}

/// `(bits & mask) | set` in one instruction, which the compiler does not find by itself.
__device__ inline std::uint32_t mask_and_set(std::uint32_t bits, std::uint32_t mask, std::uint32_t set) {
  std::uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));  // 0xEA is the truth table.
  return result;
}

/// Widens the e4m3 in the upper byte of each half.
__device__ inline Bf16x2 widen_e4m3(std::uint32_t bits) {
  // The sign is in place. A bf16's exponent has four more bits, and a bias that is larger by 120.
  constexpr std::uint32_t kSigns = 0x8000U * kBothHalves;
  constexpr std::uint32_t kMagnitudes = 0x07F0U * kBothHalves;
  const std::uint32_t magnitudes = (bits >> 4U) & kMagnitudes;
  return Bf16x2{mask_and_set(bits, kSigns, magnitudes)}.times(Bf16x2::both(0x1p120F));
}

/// Codes `i` and `i + 4` of eight, as bf16 that still lack their scale. Codes of eight bits lie in `low` and `high`.
/// Narrower codes all lie in `low`, four in each half.
template <Format F>
__device__ Bf16x2 code_pair(std::uint32_t low, std::uint32_t high, int i) {
  if constexpr (F == Format::fp8_as_bf16) {
    return widen_e4m3(__byte_perm(low, high, byte_of_each(i)));
  } else if constexpr (F == Format::nvfp4) {
    // One multiplication makes two copies of an e2m1. The mask keeps the sign of the first as bit 15, and the
    // magnitude of the second as bits 8 to 6. As a bf16, that is the code's value times 2^-126.
    constexpr std::uint32_t kTwoCopies = (1U << 12U) + (1U << 6U);
    constexpr std::uint32_t kSignAndMagnitude = 0x81C0U * kBothHalves;
    const std::uint32_t nibbles = (low >> (4 * i)) & (0xFU * kBothHalves);
    return {(nibbles * kTwoCopies) & kSignAndMagnitude};
  } else if constexpr (F == Format::affine8) {
    const std::uint32_t two_pairs = __byte_perm(low, high, i < 2 ? kInterleaveLowBytes : kInterleaveHighBytes);
    return {__byte_perm(two_pairs, 0, i % 2 == 0 ? kZeroExtendLowBytes : kZeroExtendHighBytes)};
  } else {
    static_assert(F == Format::affine3 || F == Format::affine4, "This format has no dequantiser.");
    // Two pairs share one shift. An odd pair thus stays one code too high, and `GroupScale::odd_scale` allows for that.
    constexpr std::uint32_t kCodeMask = (1U << code_bits(F)) - 1;
    const int shift = i / 2 * 2 * kCodeBits<F>;
    const std::uint32_t mask = (kCodeMask * kBothHalves) << (i % 2 * kCodeBits<F>);
    return {(low >> shift) & mask};
  }
}

/// Loads a lane's 16 codes of one row, as the `low` and `high` of `code_pair` for the first eight and for the second.
/// `run` counts the K tile's runs of 16 columns, row by row.
template <Format F>
__device__ uint4 load_codes(const std::byte* k_tile, int run) {
  if constexpr (kCodeBits<F> == 4) {
    const uint2 words = reinterpret_cast<const uint2*>(k_tile)[run];
    return {words.x, 0, words.y, 0};
  } else if constexpr (kCodeBits<F> == 3) {
    // The 48 bits are cut into two words of 24, and each word's second 12 bits move to its upper half.
    const std::uint16_t* halves = reinterpret_cast<const std::uint16_t*>(k_tile) + 3 * run;
    const auto spread = [](std::uint32_t bits) { return (bits & 0x00000FFFU) | ((bits << 4U) & 0x0FFF0000U); };
    const std::uint32_t first = spread(halves[0] | (halves[1] << 16U));
    const std::uint32_t second = spread((halves[1] >> 8U) | (halves[2] << 8U));
    return {first, 0, second, 0};
  } else {
    static_assert(kCodeBits<F> == 8);
    return reinterpret_cast<const uint4*>(k_tile)[run];
  }
}

/// A weight is its code times the scale, plus the offset.
struct GroupScale {
  Bf16x2 scale;
  Bf16x2 odd_scale;  ///< For the odd pairs of `code_pair`.
  Bf16x2 offset;
};

/// Loads the scale of a run's quantisation group, and folds in the powers of two that `code_pair` leaves out.
template <Format F>
__device__ GroupScale load_group_scale(const std::byte* k_tile, int scale_groups, int run) {
  const std::byte* scales = k_tile + k_tile_code_bytes(affine(kCodeBits<F>));
  if constexpr (F == Format::nvfp4) {
    constexpr std::uint32_t kToUpperBytes = 0x0100U * kBothHalves;
    const Bf16x2 stored = widen_e4m3(static_cast<std::uint32_t>(scales[run]) * kToUpperBytes);
    const Bf16x2 scale = stored.times(Bf16x2::both(0x1p126F / epilogue_factor(F)));
    return {scale, scale, Bf16x2::both(-0.0F)};
  } else {
    static_assert(F == Format::affine3 || F == Format::affine4 || F == Format::affine8, "This format has no scales.");
    // The scale's factor is 2^133, which a float can hold only after the division.
    constexpr Bf16x2 kFactors = Bf16x2::of(0x1p127F / epilogue_factor(F) * 0x1p6F, 1 / epilogue_factor(F));
    const int group = (run * scale_groups) >> 2;  // A row has four runs.
    const Bf16x2 scale_and_offset = reinterpret_cast<const Bf16x2*>(scales)[group].times(kFactors);
    const Bf16x2 scale{__byte_perm(scale_and_offset.bits, 0, kLowHalfTwice)};
    const Bf16x2 offset{__byte_perm(scale_and_offset.bits, 0, kHighHalfTwice)};
    if constexpr (F == Format::affine8) return {scale, scale, offset};
    return {scale, scale.times(Bf16x2::both(1.0F / (1 << kCodeBits<F>))), offset};
  }
}

/// Dequantises a lane's 16 columns of one row of a K tile.
template <Format F>
__device__ void dequantise_row(const std::byte* k_tile, int scale_groups, int row,
                               std::uint32_t (&words)[2 * kMmaSteps<F>]) {
  const int run = kQuadLanes * row + lane_index() % kQuadLanes;
  if constexpr (F == Format::bf16) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int chunk = 2 * run + (i ^ (row % 2));  // Odd rows store their two chunks exchanged.
      const uint4 pairs = pair_columns(reinterpret_cast<const uint4*>(k_tile)[chunk]);
      memcpy(&words[4 * i], &pairs, sizeof pairs);
    }
  } else if constexpr (F == Format::fp8) {
    const uint4 codes = load_codes<F>(k_tile, run);
    memcpy(words, &codes, sizeof codes);
  } else {
    constexpr bool kHasScales = F != Format::fp8_as_bf16;
    const uint4 codes = load_codes<F>(k_tile, run);
    GroupScale group{};
    if constexpr (kHasScales) group = load_group_scale<F>(k_tile, scale_groups, run);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const Bf16x2 pair = i < 4 ? code_pair<F>(codes.x, codes.y, i) : code_pair<F>(codes.z, codes.w, i - 4);
      const Bf16x2 scale = i % 2 == 0 ? group.scale : group.odd_scale;
      words[i] = kHasScales ? pair.multiply_add(scale, group.offset).bits : pair.bits;
    }
  }
}

/// One warp tile of a K tile, as the A operand of each mma step.
template <Format F>
using WeightFragments = Fragment[kMmaSteps<F>];

template <Format F>
__device__ void dequantise_warp_tile(const std::byte* k_tile, int scale_groups, int warp_tile,
                                     WeightFragments<F>& steps) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = warp_tile * kWarpTileRows + kMmaHalfM * half + lane_index() / kQuadLanes;
    std::uint32_t words[2 * kMmaSteps<F>];
    dequantise_row<F>(k_tile, scale_groups, row, words);
#pragma unroll
    for (int i = 0; i < 2 * kMmaSteps<F>; ++i) steps[i / 2].registers[i % 2 * 2 + half] = words[i];
  }
}

}  // namespace fresco::cuda
