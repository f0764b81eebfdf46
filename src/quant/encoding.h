#pragma once

#include <array>
#include <cstdint>

#include "base/numbers.h"

namespace fresco {

struct AffineGroup {
  Bf16 scale;
  Bf16 offset;
};

/// What the 16 codes of a table mean: each level times the unit. Levels are integers, so that one lookup of bytes
/// decodes any table.
struct CodeTable {
  std::array<std::int8_t, 16> levels;
  float unit;
};

/// How a matrix's values are stored. Each value has a code, and a row's codes form one little-endian stream of bits.
struct Encoding {
  enum class Kind : std::uint8_t {
    bf16,
    fp8,      ///< e4m3(code) * the row's scale
    affine,   ///< code * the group's scale + the group's offset
    centred,  ///< (code - the middle code) * the group's scale. Only groups of 16 codes of 3 or 6 bits use it.
    table,    ///< table[code] * the group's scale. A group of 16 has an e4m3 for that, times the row's scale.
  };
  enum class Table : std::uint8_t {
    e2m1,  ///< Of NVFP4 and MXFP4.
    iq4,   ///< Of GGUF's IQ4_NL and IQ4_XS.
  };

  Kind kind = Kind::bf16;
  int bits = 16;
  int group = 0;  ///< How many neighbouring values of a row share a scale. It is 0 if there are no groups.
  Table table = Table::e2m1;

  bool operator==(const Encoding&) const = default;

  [[nodiscard]] constexpr bool is_integer() const { return kind == Kind::affine || kind == Kind::centred; }
  [[nodiscard]] constexpr int middle_code() const { return 1 << (bits - 1); }
  [[nodiscard]] constexpr bool has_e4m3_scales() const { return kind == Kind::table && group == 16; }
  [[nodiscard]] constexpr bool has_row_scale() const { return kind == Kind::fp8 || has_e4m3_scales(); }
  [[nodiscard]] constexpr int groups(int columns) const { return group > 0 ? columns / group : 0; }

  [[nodiscard]] constexpr CodeTable code_table() const {
    if (table == Table::e2m1) return {{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, 0.5F};
    return {{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, 1};
  }

  // What a backend stores for this many columns of one row.

  [[nodiscard]] constexpr int code_bytes(int columns) const { return columns * bits / 8; }
  [[nodiscard]] constexpr int group_bytes(int columns) const {
    if (has_e4m3_scales()) return groups(columns);
    return groups(columns) * static_cast<int>(kind == Kind::affine ? sizeof(AffineGroup) : sizeof(Bf16));
  }
  [[nodiscard]] constexpr int row_bytes(int columns) const {
    const int scale_bytes = has_row_scale() ? static_cast<int>(sizeof(float)) : 0;
    return code_bytes(columns) + group_bytes(columns) + scale_bytes;
  }
};

inline constexpr Encoding kBf16{};
inline constexpr Encoding kFp8{Encoding::Kind::fp8, 8};
inline constexpr Encoding kNvfp4{Encoding::Kind::table, 4, 16};
inline constexpr Encoding kMxfp4{Encoding::Kind::table, 4, 32};
inline constexpr Encoding kIq4{Encoding::Kind::table, 4, 32, Encoding::Table::iq4};

inline constexpr int kLargestGroup = 64;

constexpr Encoding affine(int bits, int group = kLargestGroup) { return {Encoding::Kind::affine, bits, group}; }
constexpr Encoding centred(int bits) { return {Encoding::Kind::centred, bits, 16}; }

/// Kernels decode affine codes of 3, 4, 5, 6 or 8 bits, in groups of 16, 32 or 64. This returns the smallest such
/// encoding that holds the values of `encoding` exactly.
constexpr Encoding runnable(Encoding encoding) {
  if (encoding.kind != Encoding::Kind::affine) return encoding;
  int bits = encoding.bits;
  if (bits < 3) bits = 3;
  if (bits > 6) bits = 8;
  return affine(bits, encoding.group < kLargestGroup ? encoding.group : kLargestGroup);
}

}  // namespace fresco
