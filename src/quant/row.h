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
  std::vector<float> offsets;  ///< The same, if affine.
  float row_scale = 1;

  /// Sizes the members, and leaves their contents undefined.
  void reset(Encoding to, int width);

  void decode(std::span<float> out) const;

  /// Rounds each value to the nearest that `to` has. NVFP4's row scale comes from `tensor_peak`, the largest magnitude
  /// in the row's tensor. A value that is not finite spoils its group, and so cannot go unnoticed.
  void encode(Encoding to, std::span<const float> values, float tensor_peak = 0);

  /// Keeps an affine row's values, with more bits or in smaller groups.
  void widen(Encoding to);

  /// Writes `Encoding::group_bytes(count)` for the columns from `first` on.
  void store_groups(int first, int count, std::byte* out) const;
};

/// From one code in each byte to a stream of bits, and back. The count is a multiple of 8.
void pack_codes(int bits, std::span<const std::uint8_t> codes, std::uint8_t* packed);
void unpack_codes(int bits, const std::uint8_t* packed, std::span<std::uint8_t> codes);

/// The largest magnitude among a multiple of 8 values; NaN if one is not finite.
float peak_of(std::span<const float> values);

}  // namespace fresco
