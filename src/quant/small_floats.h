// FP8 (e4m3) and FP4 (e2m1). Rounding is to nearest, ties to even, and saturates. The functions have no branches, so
// that loops over them become vector code.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace fresco {

inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestE2m1 = 6;

/// The fields of a float32: a sign, 8 bits of exponent and 23 bits of fraction.
namespace f32_format {
inline constexpr std::uint32_t kFractionBits = 23;
inline constexpr std::uint32_t kBias = 127;
inline constexpr std::uint32_t kMagnitudeMask = 0x7FFFFFFF;
inline constexpr std::uint32_t kInfinity = 0x7F800000;
inline constexpr std::uint32_t kNan = 0x7FC00000;
}  // namespace f32_format

/// The fields of an e4m3: a sign, 4 bits of exponent and 3 bits of fraction. It has no infinity, and one NaN of each
/// sign.
namespace e4m3_format {
inline constexpr std::uint32_t kFractionBits = 3;
inline constexpr std::uint32_t kBias = 7;
inline constexpr std::uint32_t kSign = 0x80;
inline constexpr std::uint32_t kNan = 0x7F;
inline constexpr std::uint32_t kLargestCode = 0x7E;
inline constexpr float kLeastNormal = 0x1p-6F;
inline constexpr float kSubnormalStep = 0x1p-9F;
/// A normal code becomes a float32 when it is shifted left by `kShift` and `kRebias` is added.
inline constexpr std::uint32_t kShift = f32_format::kFractionBits - kFractionBits;
inline constexpr std::uint32_t kRebias = (f32_format::kBias - kBias) << f32_format::kFractionBits;
}  // namespace e4m3_format

inline float from_e4m3(std::uint8_t code) {
  using namespace e4m3_format;
  const std::uint32_t magnitude = code & ~kSign;
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * kSubnormalStep);
  const std::uint32_t normal = (magnitude << kShift) + kRebias;
  // A negated comparison is a mask of all ones or all zeros.
  const std::uint32_t is_subnormal = -static_cast<std::uint32_t>(magnitude < (1U << kFractionBits));
  const std::uint32_t nan = -static_cast<std::uint32_t>(magnitude == kNan) & f32_format::kNan;
  const std::uint32_t sign = (code & kSign) << 24U;
  return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | nan | sign);
}

inline std::uint8_t to_e4m3(float value) {
  using namespace e4m3_format;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  // Signed arithmetic has the better vector instructions.
  const auto magnitude = static_cast<int>(bits & f32_format::kMagnitudeMask);

  // Floats near 2^14 are `kSubnormalStep` apart. Adding 2^14 thus rounds to whole steps, which the low bits then count.
  constexpr float kRounder = 0x1p14F;
  const int subnormal = std::bit_cast<int>(std::bit_cast<float>(magnitude) + kRounder) - std::bit_cast<int>(kRounder);

  // Adding just under half a step, and one more if the last bit that is kept is odd, rounds ties to even.
  constexpr int kUnderHalfAStep = (1 << (kShift - 1)) - 1;
  const int is_odd = (magnitude >> kShift) & 1;
  const int normal = (magnitude - int{kRebias} + kUnderHalfAStep + is_odd) >> kShift;

  const int is_subnormal = -static_cast<int>(magnitude < std::bit_cast<int>(kLeastNormal));
  const int code = (subnormal & is_subnormal) | (normal & ~is_subnormal);
  const int saturated = code < int{kLargestCode} ? code : int{kLargestCode};
  const int is_nan = static_cast<int>(magnitude > int{f32_format::kInfinity});  // NaN's code follows the largest
  const std::uint32_t sign = (bits >> 24U) & kSign;
  return static_cast<std::uint8_t>(saturated + is_nan + sign);
}

/// An e8m0 is a float32's exponent alone. Its least value, 2^-127, is read as zero.
inline float from_e8m0(std::uint8_t code) {
  return std::bit_cast<float>(std::uint32_t{code} << f32_format::kFractionBits);
}

/// The 16 codes of an e2m1 mean 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and then the negatives of those.
inline constexpr std::uint32_t kE2m1Sign = 8;

inline std::uint8_t to_e2m1(float value) {
  const float size = std::abs(value);
  const auto count = [](auto... passed) { return (static_cast<int>(passed) + ...); };
  // The code counts the midpoints between values that lie below `size`. Alternating > and >= sends ties to even codes.
  const int magnitude =
      count(size > 0.25F, size >= 0.75F, size > 1.25F, size >= 1.75F, size > 2.5F, size >= 3.5F, size > 5.0F);
  return static_cast<std::uint8_t>(magnitude + int{kE2m1Sign} * count(value < 0));
}

}  // namespace fresco
