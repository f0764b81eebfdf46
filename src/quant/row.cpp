#include "quant/row.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "quant/small_floats.h"

namespace fresco {
namespace {

using Kind = Encoding::Kind;

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

struct Range {
  float least;
  float most;
};

// It keeps eight running results, because a compiler may not reorder a single one into vector code. Comparisons drop
// NaN, so `value * 0` is summed as well: that sum is NaN if a value is not finite, and otherwise 0.
[[gnu::always_inline]] inline Range range_of(std::span<const float> values) {
  constexpr std::size_t kLanes = 8;
  std::array<float, kLanes> least{};
  std::array<float, kLanes> most{};
  std::array<float, kLanes> spoiled{};
  least.fill(values.front());
  most.fill(values.front());
  for (std::size_t first = 0; first < values.size(); first += kLanes) {
#pragma GCC unroll 1
    for (std::size_t i = 0; i < kLanes; ++i) {
      const float value = values[first + i];
      least[i] = least[i] < value ? least[i] : value;
      most[i] = most[i] > value ? most[i] : value;
      spoiled[i] += value * 0;
    }
  }
  float zero_or_nan = 0;
  for (const float lane : spoiled) zero_or_nan += lane;
  return {std::ranges::min(least) + zero_or_nan, std::ranges::max(most) + zero_or_nan};
}

float rounded_to_bf16(float value) { return to_float(to_bf16(value)); }
float reciprocal(float scale) { return scale > 0 ? 1 / scale : 0; }

/// The calling thread's buffer for a row's codes, unpacked to one in each byte.
std::span<std::uint8_t> loose_codes(int columns) {
  thread_local std::vector<std::uint8_t> codes;
  codes.resize(columns);
  return codes;
}

template <class Code>
[[gnu::always_inline]] inline void convert(std::span<const float> values, std::uint8_t* __restrict codes, Code code) {
  for (std::size_t i = 0; i < values.size(); ++i) codes[i] = code(values[i]);
}

// Each encoder first rounds its scales to the precision in which files and backends hold them. It then fits the codes
// to the rounded scales.

[[gnu::always_inline]] inline void encode_fp8(EncodedRow& row, std::span<const float> values) {
  row.row_scale = rounded_to_bf16(peak_of(values) / kLargestE4m3);
  const float factor = reciprocal(row.row_scale);
  convert(values, row.codes.data(), [factor](float value) { return to_e4m3(value * factor); });
}

[[gnu::always_inline]] inline void encode_affine(EncodedRow& row, std::span<const float> values) {
  const auto largest_code = static_cast<float>((1 << row.encoding.bits) - 1);
  const std::span loose = loose_codes(row.columns);
  for (int group = 0; group < std::ssize(row.scales); ++group) {
    const std::size_t first = area(group, row.encoding.group);
    const std::span group_values = values.subspan(first, row.encoding.group);
    const auto [least, most] = range_of(group_values);
    const float offset = rounded_to_bf16(least);
    row.offsets[group] = offset;
    row.scales[group] = rounded_to_bf16((most - offset) / largest_code);
    const float factor = reciprocal(row.scales[group]);
    convert(group_values, &loose[first], [=](float value) {
      const float level = (value - offset) * factor + 0.5F;
      const float positive = level > 0 ? level : 0;
      return static_cast<std::uint8_t>(static_cast<int>(positive < largest_code ? positive : largest_code));
    });
  }
  pack_codes(row.encoding.bits, loose, row.codes.data());
}

[[gnu::always_inline]] inline void encode_nvfp4(EncodedRow& row, std::span<const float> values, float tensor_peak) {
  // Files hold the reciprocal of this scale. It is rounded up to a power of two, whose reciprocal is exact.
  if (tensor_peak != 0) row.row_scale = std::exp2(std::ceil(std::log2(tensor_peak / (kLargestE2m1 * kLargestE4m3))));
  const std::span loose = loose_codes(row.columns);
  for (int group = 0; group < std::ssize(row.scales); ++group) {
    const std::size_t first = area(group, row.encoding.group);
    const std::span group_values = values.subspan(first, row.encoding.group);
    row.scales[group] = from_e4m3(to_e4m3(peak_of(group_values) / kLargestE2m1 * reciprocal(row.row_scale)));
    const float factor = reciprocal(row.scales[group] * row.row_scale);
    convert(group_values, &loose[first], [factor](float value) { return to_e2m1(value * factor); });
  }
  pack_codes(row.encoding.bits, loose, row.codes.data());
}

// Quantising at load spends its time here. AVX2 halves that time, and gives the same bits because FMA stays off.
#ifndef __SANITIZE_THREAD__  // the loader would run the code that picks a clone before the sanitizer has started
[[gnu::target_clones("avx2", "default")]]
#endif
void encode_values(EncodedRow& row, std::span<const float> values, float tensor_peak) {
  switch (row.encoding.kind) {
    case Kind::bf16:
      std::ranges::transform(values, reinterpret_cast<Bf16*>(row.codes.data()),
                             [](float value) { return to_bf16(value); });
      return;
    case Kind::fp8:
      return encode_fp8(row, values);
    case Kind::affine:
      return encode_affine(row, values);
    case Kind::nvfp4:
      return encode_nvfp4(row, values, tensor_peak);
  }
}

/// Sets each value to `value_of(its code, its group)`.
template <class ValueOf>
void decode_groups(const EncodedRow& row, std::span<float> out, ValueOf value_of) {
  const std::span loose = loose_codes(row.columns);
  unpack_codes(row.encoding.bits, row.codes.data(), loose);
  for (int group = 0; group < std::ssize(row.scales); ++group) {
    const int first = group * row.encoding.group;
    for (int i = first; i < first + row.encoding.group; ++i) out[i] = value_of(loose[i], group);
  }
}

/// A mask of the lowest `bits` bits in each lane of a word whose lanes are `lane_bits` wide.
constexpr std::uint64_t lane_mask(int bits, int lane_bits) {
  std::uint64_t mask = 0;
  for (int lane = 0; lane < 64; lane += lane_bits) mask |= ((std::uint64_t{1} << bits) - 1) << lane;
  return mask;
}

}  // namespace

// Eight codes are loaded as one word, and fill `bits` bytes when packed. Each of three steps closes the gap between
// neighbouring lanes: first between single codes, then between pairs, and then between fours.
void pack_codes(int bits, std::span<const std::uint8_t> codes, std::uint8_t* packed) {
  const std::array masks{lane_mask(bits, 16), lane_mask(2 * bits, 32), lane_mask(4 * bits, 64)};
  const std::uint8_t* end = packed + codes.size() / 8 * bits;
  for (std::size_t first = 0; first < codes.size(); first += 8, packed += bits) {
    std::uint64_t word = 0;
    std::memcpy(&word, &codes[first], 8);
    for (int step = 0; step < 3; ++step) {
      const int gap = (8 - bits) << step;
      const std::uint64_t lower_halves = word & masks[step];
      const std::uint64_t upper_halves = word & ~masks[step];
      word = lower_halves | (upper_halves >> gap);
    }
    if (end - packed >= 8) {
      std::memcpy(packed, &word, 8);  // a whole word is faster to store, and the next one overwrites the excess
    } else {
      std::memcpy(packed, &word, bits);
    }
  }
}

void unpack_codes(int bits, const std::uint8_t* packed, std::span<std::uint8_t> codes) {
  const unsigned mask = (1U << bits) - 1;
  for (std::size_t first = 0; first < codes.size(); first += 8, packed += bits) {
    std::uint64_t word = 0;
    for (int i = 0; i < bits; ++i) word |= std::uint64_t{packed[i]} << (8 * i);
    for (int i = 0; i < 8; ++i) codes[first + i] = (word >> (i * bits)) & mask;
  }
}

float peak_of(std::span<const float> values) {
  const auto [least, most] = range_of(values);
  return std::max(-least, most);
}

void EncodedRow::reset(Encoding to, int width) {
  encoding = to;
  columns = width;
  codes.resize(to.code_bytes(width));
  scales.resize(to.groups(width));
  offsets.resize(to.kind == Kind::affine ? scales.size() : 0);
  row_scale = 1;
}

void EncodedRow::decode(std::span<float> out) const {
  switch (encoding.kind) {
    case Kind::bf16: {
      const std::span values(reinterpret_cast<const Bf16*>(codes.data()), columns);
      std::ranges::transform(values, out.begin(), [](Bf16 value) { return to_float(value); });
      return;
    }
    case Kind::fp8:
      std::ranges::transform(codes, out.begin(),
                             [scale = row_scale](std::uint8_t code) { return from_e4m3(code) * scale; });
      return;
    case Kind::affine:
      return decode_groups(*this, out, [&](std::uint8_t code, int group) {
        return static_cast<float>(code) * scales[group] + offsets[group];
      });
    case Kind::nvfp4:
      return decode_groups(*this, out,
                           [&](std::uint8_t code, int group) { return from_e2m1(code) * (scales[group] * row_scale); });
  }
}

void EncodedRow::encode(Encoding to, std::span<const float> values, float tensor_peak) {
  reset(to, static_cast<int>(values.size()));
  encode_values(*this, values, tensor_peak);
}

void EncodedRow::widen(Encoding to) {
  const Encoding from = encoding;
  const std::span loose = loose_codes(columns);
  unpack_codes(from.bits, codes.data(), loose);
  reset(to, columns);
  pack_codes(to.bits, loose, codes.data());
  // Going backwards, no old scale is overwritten before its last use.
  for (int group = to.groups(columns) - 1; group > 0; --group) {
    scales[group] = scales[group * to.group / from.group];
    offsets[group] = offsets[group * to.group / from.group];
  }
}

void EncodedRow::store_groups(int first, int count, std::byte* out) const {
  const int begin = encoding.groups(first);
  const int end = encoding.groups(first + count);
  switch (encoding.kind) {
    case Kind::affine:
      for (int group = begin; group < end; ++group) {
        const AffineGroup pair{to_bf16(scales[group]), to_bf16(offsets[group])};
        std::memcpy(out, &pair, sizeof pair);
        out += sizeof pair;
      }
      return;
    case Kind::nvfp4:
      for (int group = begin; group < end; ++group) *out++ = std::byte{to_e4m3(scales[group])};
      return;
    case Kind::bf16:
    case Kind::fp8:
      return;
  }
}

}  // namespace fresco
