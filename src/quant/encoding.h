#pragma once

#include <cstdint>

#include "base/numbers.h"

namespace fresco {

struct AffineGroup {
  Bf16 scale;
  Bf16 offset;
};

/// How a matrix's values are stored. Each value has a code, and a row's codes form one little-endian stream of bits.
struct Encoding {
  enum class Kind : std::uint8_t {
    bf16,
    fp8,     ///< e4m3(code) * the row's scale
    affine,  ///< code * the group's scale + the group's offset
    nvfp4,   ///< e2m1(code) * the group's scale, which is an e4m3, * the row's scale
  };

  Kind kind = Kind::bf16;
  int bits = 16;
  int group = 0;  ///< How many neighbouring values of a row share a scale. It is 0 if there are no groups.

  bool operator==(const Encoding&) const = default;

  [[nodiscard]] constexpr bool has_row_scale() const {
    switch (kind) {
      case Kind::fp8:
      case Kind::nvfp4:
        return true;
      case Kind::bf16:
      case Kind::affine:
        break;
    }
    return false;
  }
  [[nodiscard]] constexpr int groups(int columns) const { return group > 0 ? columns / group : 0; }

  // What a backend stores for this many columns of one row.

  [[nodiscard]] constexpr int code_bytes(int columns) const { return columns * bits / 8; }
  [[nodiscard]] constexpr int group_bytes(int columns) const {
    switch (kind) {
      case Kind::affine:
        return groups(columns) * static_cast<int>(sizeof(AffineGroup));
      case Kind::nvfp4:
        return groups(columns);  // one e4m3 each
      case Kind::bf16:
      case Kind::fp8:
        break;
    }
    return 0;
  }
  [[nodiscard]] constexpr int row_bytes(int columns) const {
    const int scale_bytes = has_row_scale() ? static_cast<int>(sizeof(float)) : 0;
    return code_bytes(columns) + group_bytes(columns) + scale_bytes;
  }
};

inline constexpr Encoding kBf16{};
inline constexpr Encoding kFp8{Encoding::Kind::fp8, 8};
inline constexpr Encoding kNvfp4{Encoding::Kind::nvfp4, 4, 16};

inline constexpr int kLargestGroup = 64;

constexpr Encoding affine(int bits, int group = kLargestGroup) { return {Encoding::Kind::affine, bits, group}; }

/// Kernels decode affine codes of 3, 4 or 8 bits, in groups of 16, 32 or 64. This returns the smallest such encoding
/// that holds the values of `encoding` exactly.
constexpr Encoding runnable(Encoding encoding) {
  if (encoding.kind != Encoding::Kind::affine) return encoding;
  int bits = 8;
  if (encoding.bits <= 4) bits = 4;
  if (encoding.bits <= 3) bits = 3;
  return affine(bits, encoding.group < kLargestGroup ? encoding.group : kLargestGroup);
}

}  // namespace fresco
