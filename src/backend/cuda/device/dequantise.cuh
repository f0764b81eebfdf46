// From a tile of packed weights in shared memory to a tensor core's left operand in registers.
//
// Codes become bf16 by bit operations on two at a time, which is why a register pairs columns `i` and `i + 4` of eight:
// they lie in the two halves of a word of nibbles. Up to eight bits, an integer is already a bf16, if a tiny one, so an
// affine value takes a mask and one multiply-add. That rounds it to bf16 once; the other encodings are exact.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/launch/gemm.h"

namespace fresco::cuda::sm80 {

/// Instructions for a tile's depth.
template <Format F>
constexpr int kSteps = F == Format::fp8 ? 2 : 4;

/// Weights are decoded this many times too small, so that the scales that make up for tiny codes stay finite.
constexpr __device__ float deficit(Format format) {
  return format == Format::bf16 || format == Format::fp8 || format == Format::fp8_as_bf16 ? 1
         : format == Format::nvfp4                                                        ? 0x1p8F
                                                                                          : 0x1p32F;
}

/// Two bf16.
struct Pair {
  std::uint32_t bits;

  static constexpr std::uint32_t kBoth = 0x10001;
  static constexpr __device__ Pair of(float value) { return {to_bf16(value).bits * kBoth}; }

  [[nodiscard]] __device__ Pair times_plus(Pair factor, Pair term) const {
    Pair result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result.bits) : "r"(bits), "r"(factor.bits), "r"(term.bits));
    return result;
  }
  [[nodiscard]] __device__ Pair times(Pair factor) const { return times_plus(factor, of(-0.0F)); }
};

/// `(bits & mask) | set` in one instruction, which the compiler does not find when both are constants.
__device__ inline std::uint32_t mask_and_set(std::uint32_t bits, std::uint32_t mask, std::uint32_t set) {
  std::uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));
  return result;
}

/// From the upper byte of each half. Moved into place, an e4m3 is a bf16 that is 2^120 times too small.
__device__ inline Pair widen_e4m3(std::uint32_t bits) {
  return Pair{mask_and_set(bits, 0x80008000U, bits >> 4U & 0x07F007F0U)}.times(Pair::of(0x1p120F));
}

template <Format F>
constexpr int kBits = F == Format::affine3                         ? 3
                      : F == Format::affine4 || F == Format::nvfp4 ? 4
                                                                   : 8;

/// Pair `i` of eight codes. `low` holds them all, or the first four of eight bits. Integers are 2^133 times too small,
/// but odd pairs of fewer than eight bits are not shifted all the way down.
template <Format F>
__device__ Pair code_pair(std::uint32_t low, std::uint32_t high, int i) {
  if constexpr (F == Format::fp8_as_bf16) {
    return widen_e4m3(__byte_perm(low, high, 0x4400 + 0x1111 * i));
  } else if constexpr (F == Format::nvfp4) {
    // The sign goes to the top and the rest to the exponent's lowest bits, which is 2^126 times too small.
    return {(low >> 4 * i & 0x000F000FU) * 0x1040U & 0x81C081C0U};
  } else if constexpr (F == Format::affine8) {
    return {__byte_perm(__byte_perm(low, high, i < 2 ? 0x5140 : 0x7362), 0, i % 2 == 0 ? 0x4140 : 0x4342)};
  } else {
    return {low >> i / 2 * 2 * kBits<F> & ((1U << kBits<F>)-1) * Pair::kBoth << i % 2 * kBits<F>};
  }
}

/// A lane's 16 codes of one row, as `code_pair` takes them.
template <Format F>
__device__ uint4 load_codes(const std::byte* tile, int unit) {
  if constexpr (F == Format::affine4 || F == Format::nvfp4) {
    const uint2 words = reinterpret_cast<const uint2*>(tile)[unit];
    return {words.x, 0, words.y, 0};
  } else if constexpr (F == Format::affine3) {
    const std::uint16_t* halves = reinterpret_cast<const std::uint16_t*>(tile) + 3 * unit;
    const auto spread = [](std::uint32_t bits) { return (bits & 0xFFFU) | (bits << 4U & 0x0FFF0000U); };
    return {spread(halves[0] | halves[1] << 16U), 0, spread(halves[1] >> 8U | halves[2] << 8U), 0};
  } else {
    return reinterpret_cast<const uint4*>(tile)[unit];
  }
}

template <Format F>
__device__ void decode_row(const std::byte* tile, int groups, int row, std::uint32_t (&words)[2 * kSteps<F>]) {
  const int unit = 4 * row + lane_index() % 4;
  if constexpr (F == Format::bf16) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 pairs = pair_columns(reinterpret_cast<const uint4*>(tile)[2 * unit + (half ^ (row % 2))]);
      memcpy(&words[4 * half], &pairs, sizeof pairs);
    }
  } else if constexpr (F == Format::fp8) {
    const uint4 codes = load_codes<F>(tile, unit);
    memcpy(words, &codes, sizeof codes);
  } else {
    const std::byte* scales = tile + tile_code_bytes(affine(kBits<F>));
    const uint4 codes = load_codes<F>(tile, unit);
    Pair scale{};
    Pair offset = Pair::of(-0.0F);
    if constexpr (F == Format::nvfp4) {
      scale = widen_e4m3(static_cast<std::uint32_t>(scales[unit]) * 0x01000100U).times(Pair::of(0x1p126F / deficit(F)));
    } else if constexpr (F != Format::fp8_as_bf16) {
      constexpr Pair kFactors{to_bf16(0x1p127F / deficit(F) * 0x1p6F).bits | std::uint32_t{to_bf16(1 / deficit(F)).bits}
                                                                                 << 16U};
      const std::uint32_t group = reinterpret_cast<const Pair*>(scales)[unit * groups >> 2].times(kFactors).bits;
      scale = {__byte_perm(group, 0, 0x1010)};
      offset = {__byte_perm(group, 0, 0x3232)};
    }
    const Pair odd_scale =
        F == Format::affine3 || F == Format::affine4 ? scale.times(Pair::of(1.0F / (1 << kBits<F>))) : scale;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const Pair pair = i < 4 ? code_pair<F>(codes.x, codes.y, i) : code_pair<F>(codes.z, codes.w, i - 4);
      words[i] = (F == Format::fp8_as_bf16 ? pair : pair.times_plus(i % 2 == 0 ? scale : odd_scale, offset)).bits;
    }
  }
}

/// `groups` is how many a row of the tile has.
template <Format F>
__device__ void decode_strip(const std::byte* tile, int groups, int strip, Fragment (&steps)[kSteps<F>]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    std::uint32_t words[2 * kSteps<F>];
    decode_row<F>(tile, groups, strip * kStripRows + 8 * half + lane_index() / 4, words);
#pragma unroll
    for (int i = 0; i < 2 * kSteps<F>; ++i) steps[i / 2].registers[i % 2 * 2 + half] = words[i];
  }
}

}  // namespace fresco::cuda::sm80
