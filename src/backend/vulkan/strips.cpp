#include "backend/vulkan/strips.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/vulkan/shaders/arguments.h"
#include "quant/small_floats.h"

namespace fresco::vulkan {
namespace {

constexpr int kUnitQuads = kUnitValues / 4;
constexpr std::size_t kWordBytes = sizeof(std::uint32_t);

/// A unit's codes, a byte each. Within a quad their order is 0, 2, 1, 3.
using Quads = std::array<std::uint32_t, kUnitQuads>;

Quads quads_of(const std::uint8_t* codes) {
  Quads quads;
  std::memcpy(quads.data(), codes, sizeof quads);
  for (std::uint32_t& quad : quads) {
    const std::uint32_t difference = (quad ^ (quad >> 8U)) & 0xFF00U;
    quad ^= difference | (difference << 8U);
  }
  return quads;
}

/// Stores `Bits` bits of each code, from `first_bit` on, in as many words. Returns the start of the next plane.
template <int Bits>
std::byte* store_plane(const Quads& quads, int first_bit, int lane, std::byte* plane) {
  constexpr int kQuadsInWord = 8 / Bits;
  constexpr std::uint32_t kMask = 0x01010101U * ((1U << Bits) - 1);
  std::array<std::uint32_t, Bits> words{};
  for (int quad = 0; quad < kUnitQuads; ++quad) {
    words[quad / kQuadsInWord] |= ((quads[quad] >> first_bit) & kMask) << (quad % kQuadsInWord * Bits);
  }
  std::memcpy(plane + lane * sizeof words, words.data(), sizeof words);
  return plane + kStripRows * sizeof words;
}

void store_unit(const Quads& quads, int bits, int lane, std::byte* unit) {
  if (bits == 8) {
    constexpr std::size_t kHalfBytes = kUnitQuads / 2 * kWordBytes;
    std::memcpy(unit + lane * kHalfBytes, quads.data(), kHalfBytes);
    std::memcpy(unit + (kStripRows + lane) * kHalfBytes, &quads[kUnitQuads / 2], kHalfBytes);
    return;
  }
  const int low_bits = bits == 3 ? 2 : 4;
  std::byte* high_plane = (low_bits == 2 ? store_plane<2> : store_plane<4>)(quads, 0, lane, unit);
  if (bits - low_bits == 1) store_plane<1>(quads, low_bits, lane, high_plane);
  if (bits - low_bits == 2) store_plane<2>(quads, low_bits, lane, high_plane);
}

/// Shaders read an e4m3's NaN as a number. The row's scale takes its place, so that it cannot go unnoticed.
float scale_of(const EncodedRow& row) {
  const auto is_nan = [](std::uint8_t code) { return (code & e4m3_format::kNan) == e4m3_format::kNan; };
  const bool has_nan = row.encoding.kind == Encoding::Kind::fp8
                           ? std::ranges::count_if(row.codes, is_nan) > 0
                           : std::ranges::any_of(row.scales, [](float scale) { return std::isnan(scale); });
  return has_nan ? NAN : row.row_scale;
}

void store_in_strip(const EncodedRow& row, int lane, std::byte* strip) {
  const Encoding& encoding = row.encoding;
  const std::uint8_t* codes = row.codes.data();
  if (encoding.bits < 8) {
    const std::span loose = loose_codes(row.columns);
    unpack_codes(encoding.bits, codes, loose);
    codes = loose.data();
  }
  for (int first = 0; first < row.columns; first += kUnitValues) {
    store_unit(quads_of(codes + first), encoding.bits, lane, strip + area(kStripRows, encoding.code_bytes(first)));
  }
  std::byte* groups = strip + area(kStripRows, encoding.code_bytes(row.columns));
  for (int group = 0; group < encoding.groups(row.columns); ++group) {
    std::byte* own = groups + area(group * kStripRows + lane, encoding.group_bytes(encoding.group));
    row.store_groups(group * encoding.group, encoding.group, own);
  }
  if (!encoding.has_row_scale()) return;
  const float scale = scale_of(row);
  std::memcpy(groups + area(kStripRows, encoding.group_bytes(row.columns)) + lane * sizeof scale, &scale, sizeof scale);
}

}  // namespace

void lay_out(const Matrix& matrix, int first_row, std::span<std::byte> out, ThreadPool& pool) {
  const int row_bytes = matrix.encoding().row_bytes(matrix.columns());
  const auto rows = static_cast<int>(out.size() / row_bytes);
  pool.for_each(ceil_div(rows, kStripRows), [&](int index) {
    thread_local EncodedRow row;
    std::byte* strip = out.data() + area(index * kStripRows, row_bytes);
    for (int lane = 0; lane < std::min(kStripRows, rows - index * kStripRows); ++lane) {
      matrix.read(first_row + index * kStripRows + lane, row);
      if (matrix.encoding() == kBf16) {
        std::memcpy(strip + area(lane, row_bytes), row.codes.data(), row_bytes);
      } else {
        store_in_strip(row, lane, strip);
      }
    }
  });
}

}  // namespace fresco::vulkan
