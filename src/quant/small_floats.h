// Floats of 8 and 4 bits. Rounding is to nearest, ties to even, and saturates. The functions have no branches, so that
// loops over them become vector code.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace fresco {

inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestE2m1 = 6;

/// Has no infinity, and one NaN of each sign.
inline float from_e4m3(std::uint8_t code) {
  const std::uint32_t size = code & 0x7FU;
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(size)) * 0x1p-9F);
  const std::uint32_t is_subnormal = -static_cast<std::uint32_t>(size < 8);
  const std::uint32_t nan = -static_cast<std::uint32_t>(size == 0x7F) & 0x7FC00000U;
  const std::uint32_t normal = (size << 20U) + (120U << 23U);
  return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | nan | (code & 0x80U) << 24U);
}

inline std::uint8_t to_e4m3(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const auto size = static_cast<int>(bits & 0x7FFFFFFFU);
  // A sum with 2^14 is rounded to multiples of 2^-9, which its lowest bits then count.
  const int subnormal = std::bit_cast<int>(std::bit_cast<float>(size) + 0x1p14F) - std::bit_cast<int>(0x1p14F);
  const int normal = (size - (120 << 23) + 0x7FFFF + (size >> 20 & 1)) >> 20;
  const int is_subnormal = -static_cast<int>(size < std::bit_cast<int>(0x1p-6F));
  const int code = (subnormal & is_subnormal) | (normal & ~is_subnormal);
  return static_cast<std::uint8_t>((code < 0x7E ? code : 0x7E) + static_cast<int>(size > 0x7F800000) +
                                   (bits >> 31U << 7U));
}

/// 0, 0.5, 1, 1.5, 2, 3, 4 and 6, then their negatives.
inline float from_e2m1(std::uint8_t code) {
  const std::uint32_t size = code & 7U;
  const std::uint32_t bits = size < 2 ? size * (126U << 23U) : (size << 22U) + (126U << 23U);
  return std::bit_cast<float>(bits | (code & 8U) << 28U);
}

inline std::uint8_t to_e2m1(float value) {
  const float size = std::abs(value);
  const auto count = [](auto... passed) { return (static_cast<int>(passed) + ...); };
  return static_cast<std::uint8_t>(
      count(size > 0.25F, size >= 0.75F, size > 1.25F, size >= 1.75F, size > 2.5F, size >= 3.5F, size > 5.0F) +
      8 * count(value < 0));
}

}  // namespace fresco
