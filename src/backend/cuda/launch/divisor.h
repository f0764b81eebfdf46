#pragma once

#include <cstdint>

#include "base/numbers.h"

namespace fresco::cuda {

/// A number that a kernel divides by with one multiplication. A card has no instruction for integer division, and the
/// 25 that stand for it show in a short kernel. It is exact while the dividend times the divisor is below 2^31.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int value)
      : value_(value), reciprocal_(fresco::ceil_div<std::uint64_t>(std::uint64_t{1} << kShift, value)) {}

  [[nodiscard]] FRESCO_HOST_DEVICE int value() const { return value_; }

  friend FRESCO_HOST_DEVICE int operator/(int dividend, const Divisor& divisor) {
    return static_cast<int>(std::uint64_t{static_cast<std::uint32_t>(dividend)} * divisor.reciprocal_ >> kShift);
  }
  friend FRESCO_HOST_DEVICE int operator%(int dividend, const Divisor& divisor) {
    return dividend - dividend / divisor * divisor.value_;
  }
  friend FRESCO_HOST_DEVICE int ceil_div(int dividend, const Divisor& divisor) {
    return (dividend + divisor.value_ - 1) / divisor;
  }

 private:
  static constexpr unsigned kShift = 31;
  int value_ = 1;
  std::uint32_t reciprocal_ = 1U << kShift;
};

}  // namespace fresco::cuda
