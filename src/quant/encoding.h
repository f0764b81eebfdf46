#pragma once

#include <cstdint>

#include "base/numbers.h"

namespace fresco {

/// How a matrix's values are stored. Each value has a code; a row's codes form one little-endian stream of bits.
struct Encoding {
  enum class Kind : std::uint8_t {
    bf16,
    fp8,     ///< e4m3(code) * the row's scale
    affine,  ///< code * the group's scale + the group's offset
    nvfp4,   ///< e2m1(code) * the group's scale, which is an e4m3 * the row's scale
  };

  Kind kind = Kind::bf16;
  int bits = 16;
  int group = 0;  ///< Neighbours in a row that share a scale, if any do.

  bool operator==(const Encoding&) const = default;

  [[nodiscard]] constexpr bool has_row_scale() const { return kind == Kind::fp8 || kind == Kind::nvfp4; }
  [[nodiscard]] constexpr int groups(int columns) const { return group > 0 ? columns / group : 0; }
  [[nodiscard]] constexpr int code_bytes(int columns) const { return columns * bits / 8; }

  // What a backend keeps: for a group, an `AffineGroup` or an e4m3; for a row, a float.
  [[nodiscard]] constexpr int group_bytes(int columns) const {
    return groups(columns) * (kind == Kind::affine ? 4 : 1);
  }
  [[nodiscard]] constexpr int row_bytes(int columns) const {
    return code_bytes(columns) + group_bytes(columns) + (has_row_scale() ? 4 : 0);
  }
};

struct AffineGroup {
  Bf16 scale;
  Bf16 offset;
};

inline constexpr Encoding kBf16{};
inline constexpr Encoding kFp8{Encoding::Kind::fp8, 8};
inline constexpr Encoding kNvfp4{Encoding::Kind::nvfp4, 4, 16};

inline constexpr int kLargestGroup = 64;

constexpr Encoding affine(int bits, int group = kLargestGroup) { return {Encoding::Kind::affine, bits, group}; }

/// Kernels decode affine codes of 3, 4 or 8 bits, in groups of 16, 32 or 64. This is the nearest of those that holds
/// `encoding` exactly.
constexpr Encoding runnable(Encoding encoding) {
  if (encoding.kind != Encoding::Kind::affine) return encoding;
  const int bits = encoding.bits > 4 ? 8 : encoding.bits == 4 ? 4 : 3;
  return affine(bits, encoding.group < kLargestGroup ? encoding.group : kLargestGroup);
}

}  // namespace fresco
