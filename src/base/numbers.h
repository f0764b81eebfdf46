// Small number types and helpers, for host and device code alike.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define FRESCO_HOST_DEVICE __host__ __device__
#else
#define FRESCO_HOST_DEVICE
#endif

namespace fresco {

/// The upper half of a float32.
struct Bf16 {
  std::uint16_t bits;
};

constexpr float to_float(Bf16 value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16U); }

/// Rounds to nearest, ties to even. A NaN stays a NaN.
constexpr Bf16 to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  const std::uint32_t rounded = is_nan ? bits | 0x400000U : bits + 0x7FFFU + ((bits >> 16U) & 1U);
  return {static_cast<std::uint16_t>(rounded >> 16U)};
}

template <class T>
FRESCO_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
FRESCO_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// `rows * width` without overflow: the size of a matrix, or the offset of one of its rows.
FRESCO_HOST_DEVICE constexpr std::size_t area(int rows, int width) {
  return static_cast<std::size_t>(rows) * static_cast<std::size_t>(width);
}

/// SplitMix64: consecutive inputs give independent-looking outputs.
FRESCO_HOST_DEVICE constexpr std::uint64_t scramble(std::uint64_t value) {
  value = (value + 1) * 0x9E3779B97F4A7C15ULL;
  value = (value ^ (value >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  value = (value ^ (value >> 27U)) * 0x94D049BB133111EBULL;
  return value ^ (value >> 31U);
}

constexpr double gigabytes(std::size_t bytes) { return static_cast<double>(bytes) / 1e9; }

}  // namespace fresco
