// Floats as integers of the same order, so that one integer maximum finds both a largest value and its index.
#pragma once

#include <cstdint>

namespace fresco::cuda {

constexpr std::uint32_t kFloatSignBit = 0x80000000U;

/// A larger float gives a larger result. Every number gives more than 0, which can therefore stand for no value.
__device__ inline std::uint32_t ordered_bits(float value) {
  const std::uint32_t bits = __float_as_uint(value + 0.0F);  // The addition turns -0 into 0.
  return (bits & kFloatSignBit) != 0 ? ~bits : bits | kFloatSignBit;
}

/// The value lies in the upper half. The index lies inverted in the lower half, so the lower index wins a tie.
using SortKey = std::uint64_t;

__device__ inline SortKey sort_key(float value, int index) {
  return SortKey{ordered_bits(value)} << 32U | ~static_cast<std::uint32_t>(index);
}

__device__ inline float value_of(SortKey key) {
  const auto bits = static_cast<std::uint32_t>(key >> 32U);
  return __uint_as_float((bits & kFloatSignBit) != 0 ? bits & ~kFloatSignBit : ~bits);
}

__device__ inline int index_of(SortKey key) { return static_cast<int>(~static_cast<std::uint32_t>(key)); }

}  // namespace fresco::cuda
