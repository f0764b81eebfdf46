#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "quant/encoding.h"

namespace fresco {

/// One row of a matrix, with its scales as exact floats. `decode` defines what each encoding means.
struct EncodedRow {
  Encoding encoding;
  int columns = 0;
  std::vector<std::uint8_t> codes;
  std::vector<float> scales;   ///< One for each group.
  std::vector<float> offsets;  ///< One for each group of an affine row.
  float row_scale = 1;

  /// Resizes the vectors, and leaves their contents undefined.
  void reset(Encoding to, int width);

  void decode(std::span<float> out) const;

  /// Fits the scales of `to`, and rounds each value to the nearest code. NVFP4's row scale comes from `tensor_peak`,
  /// the largest magnitude in the row's tensor. A value that is not finite makes its whole group NaN, so that it cannot
  /// go unnoticed.
  void encode(Encoding to, std::span<const float> values, float tensor_peak = 0);

  /// Converts a row with groups to an affine encoding that holds its values exactly.
  void widen(Encoding to);

  /// Writes the groups' scales and offsets for `count` columns from `first` on, in `Encoding::group_bytes(count)`
  /// bytes.
  void store_groups(int first, int count, std::byte* out) const;
};

/// These convert between one code in each byte and a stream of bits. The number of codes must be a multiple of 8.
void pack_codes(int bits, std::span<const std::uint8_t> codes, std::uint8_t* packed);
void unpack_codes(int bits, const std::uint8_t* packed, std::span<std::uint8_t> codes);

/// The calling thread's buffer for a row's codes, unpacked to one in each byte.
std::span<std::uint8_t> loose_codes(int columns);

}  // namespace fresco
