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

// Eight running results, since a compiler may not reorder one into vector code. `x * 0` keeps a trace of NaN and
// infinity, which comparisons drop.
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
  float trace = 0;
  for (const float lane : spoiled) trace += lane;
  return {std::ranges::min(least) + trace, std::ranges::max(most) + trace};
}

float rounded(float value) { return to_float(to_bf16(value)); }
float reciprocal(float scale) { return scale > 0 ? 1 / scale : 0; }

/// The calling thread's room for a row's codes, one in each byte.
std::span<std::uint8_t> loose_codes(int columns) {
  thread_local std::vector<std::uint8_t> codes;
  codes.resize(columns);
  return codes;
}

template <class Code>
[[gnu::always_inline]] inline void convert(std::span<const float> values, std::uint8_t* __restrict codes, Code code) {
  for (std::size_t i = 0; i < values.size(); ++i) codes[i] = code(values[i]);
}

// Scales are rounded first, as files and backends hold them, and the codes are then fitted to what remains.
[[gnu::always_inline]] inline void encode_group(EncodedRow& row, int group, std::span<const float> values,
                                                std::uint8_t* codes) {
  if (row.encoding.kind == Kind::nvfp4) {
    row.scales[group] = from_e4m3(to_e4m3(peak_of(values) / kLargestE2m1 * reciprocal(row.row_scale)));
    convert(values, codes,
            [factor = reciprocal(row.scales[group] * row.row_scale)](float value) { return to_e2m1(value * factor); });
    return;
  }
  const auto [least, most] = range_of(values);
  const auto top = static_cast<float>((1 << row.encoding.bits) - 1);
  const float offset = row.offsets[group] = rounded(least);
  row.scales[group] = rounded((most - offset) / top);
  convert(values, codes, [=, factor = reciprocal(row.scales[group])](float value) {
    const float level = (value - offset) * factor + 0.5F;
    const float positive = level > 0 ? level : 0;
    return static_cast<std::uint8_t>(static_cast<int>(positive < top ? positive : top));
  });
}

// Quantising at load spends its time here. AVX2 halves it, and without FMA gives the same bits.
[[gnu::target_clones("avx2", "default")]] void encode_values(EncodedRow& row, std::span<const float> values,
                                                             float tensor_peak) {
  const Encoding to = row.encoding;
  if (to.kind == Kind::bf16) {
    std::ranges::transform(values, reinterpret_cast<Bf16*>(row.codes.data()),
                           [](float value) { return to_bf16(value); });
  } else if (to.kind == Kind::fp8) {
    row.row_scale = rounded(peak_of(values) / kLargestE4m3);
    convert(values, row.codes.data(),
            [factor = reciprocal(row.row_scale)](float value) { return to_e4m3(value * factor); });
  } else {
    // Files hold the reciprocal of NVFP4's scale, which for a power of two is exact.
    if (to.kind == Kind::nvfp4 && tensor_peak != 0) {
      row.row_scale = std::exp2(std::ceil(std::log2(tensor_peak / (kLargestE2m1 * kLargestE4m3))));
    }
    const std::span loose = loose_codes(row.columns);
    for (int group = 0; group < std::ssize(row.scales); ++group) {
      encode_group(row, group, values.subspan(area(group, to.group), to.group), &loose[area(group, to.group)]);
    }
    pack_codes(to.bits, loose, row.codes.data());
  }
}

/// The lowest `bits` of each lane of `lane_bits`.
constexpr std::uint64_t lane_mask(int bits, int lane_bits) {
  std::uint64_t mask = 0;
  for (int lane = 0; lane < 64; lane += lane_bits) mask |= ((std::uint64_t{1} << bits) - 1) << lane;
  return mask;
}

}  // namespace

// Eight codes fill `bits` bytes. Three steps each join neighbouring lanes of one word.
void pack_codes(int bits, std::span<const std::uint8_t> codes, std::uint8_t* packed) {
  const std::array masks{lane_mask(bits, 16), lane_mask(2 * bits, 32), lane_mask(4 * bits, 64)};
  const std::uint8_t* end = packed + codes.size() / 8 * bits;
  for (std::size_t first = 0; first < codes.size(); first += 8, packed += bits) {
    std::uint64_t word = 0;
    std::memcpy(&word, &codes[first], 8);
    for (int step = 0; step < 3; ++step) word = (word & masks[step]) | (word & ~masks[step]) >> ((8 - bits) << step);
    if (end - packed >= 8) {
      std::memcpy(packed, &word, 8);  // one store
    } else {
      std::memcpy(packed, &word, bits);
    }
  }
}

void unpack_codes(int bits, const std::uint8_t* packed, std::span<std::uint8_t> codes) {
  for (std::size_t first = 0; first < codes.size(); first += 8, packed += bits) {
    std::uint64_t word = 0;
    for (int i = 0; i < bits; ++i) word |= std::uint64_t{packed[i]} << 8 * i;
    for (int i = 0; i < 8; ++i) codes[first + i] = word >> i * bits & ((1U << bits) - 1);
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
  if (encoding.kind == Kind::bf16) {
    std::transform(reinterpret_cast<const Bf16*>(codes.data()), reinterpret_cast<const Bf16*>(codes.data()) + columns,
                   out.begin(), [](Bf16 value) { return to_float(value); });
  } else if (encoding.kind == Kind::fp8) {
    std::ranges::transform(codes, out.begin(),
                           [scale = row_scale](std::uint8_t code) { return from_e4m3(code) * scale; });
  } else {
    const std::span loose = loose_codes(columns);
    unpack_codes(encoding.bits, codes.data(), loose);
    for (int group = 0; group < std::ssize(scales); ++group) {
      for (int i = group * encoding.group; i < (group + 1) * encoding.group; ++i) {
        out[i] = encoding.kind == Kind::affine ? static_cast<float>(loose[i]) * scales[group] + offsets[group]
                                               : from_e2m1(loose[i]) * (scales[group] * row_scale);
      }
    }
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
  for (int group = to.groups(columns) - 1; group > 0; --group) {
    scales[group] = scales[group * to.group / from.group];
    offsets[group] = offsets[group * to.group / from.group];
  }
}

void EncodedRow::store_groups(int first, int count, std::byte* out) const {
  for (int group = encoding.groups(first), end = encoding.groups(first + count); group < end; ++group) {
    if (encoding.kind == Kind::nvfp4) {
      *out++ = std::byte{to_e4m3(scales[group])};
    } else {
      const AffineGroup pair{to_bf16(scales[group]), to_bf16(offsets[group])};
      std::memcpy(out, &pair, sizeof pair);
      out += sizeof pair;
    }
  }
}

}  // namespace fresco
