#include "quant/row.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "quant/rounding.h"
#include "quant/small_floats.h"

namespace fresco {
namespace {

using Kind = Encoding::Kind;

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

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

std::span<std::uint8_t> loose_codes(int columns) {
  thread_local std::vector<std::uint8_t> codes;
  codes.resize(columns);
  return codes;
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
    case Kind::centred:
      return decode_groups(*this, out, [&](std::uint8_t code, int group) {
        return static_cast<float>(code - encoding.middle_code()) * scales[group];
      });
    case Kind::table:
      return decode_groups(*this, out, [&, table = encoding.code_table()](std::uint8_t code, int group) {
        return static_cast<float>(table.levels[code]) * table.unit * (scales[group] * row_scale);
      });
  }
}

void EncodedRow::encode(Encoding to, std::span<const float> values, float tensor_peak) {
  reset(to, static_cast<int>(values.size()));
  round_values(*this, values, tensor_peak);
}

void EncodedRow::widen(Encoding to) {
  const Encoding from = encoding;
  const std::span loose = loose_codes(columns);
  unpack_codes(from.bits, codes.data(), loose);
  if (from.kind == Kind::table) {
    const CodeTable table = from.code_table();
    for (std::uint8_t& code : loose) code = table.levels[code] + to.middle_code();
    for (float& scale : scales) scale *= table.unit;
  }
  const int code_of_zero = (from.kind == Kind::table ? to : from).middle_code();
  reset(to, columns);
  pack_codes(to.bits, loose, codes.data());
  // Going backwards, no old scale is overwritten before its last use.
  for (int group = to.groups(columns) - 1; group >= 0; --group) {
    const int old_group = group * to.group / from.group;
    scales[group] = scales[old_group];
    offsets[group] = from.kind == Kind::affine ? offsets[old_group] : static_cast<float>(-code_of_zero) * scales[group];
  }
}

void EncodedRow::store_groups(int first, int count, std::byte* out) const {
  const auto append = [&out](auto value) {
    std::memcpy(out, &value, sizeof value);
    out += sizeof value;
  };
  for (int group = encoding.groups(first), end = encoding.groups(first + count); group < end; ++group) {
    if (encoding.kind == Kind::affine) {
      append(AffineGroup{to_bf16(scales[group]), to_bf16(offsets[group])});
    } else if (encoding.has_e4m3_scales()) {
      append(to_e4m3(scales[group]));
    } else {
      append(to_bf16(scales[group]));
    }
  }
}

}  // namespace fresco
