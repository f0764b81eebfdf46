#include "checkpoint/gguf_blocks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "quant/small_floats.h"

namespace fresco {
namespace {

using Byte = std::uint8_t;

float half_at(const Byte* bytes) { return load_number(NumberType::f16, reinterpret_cast<const char*>(bytes)); }

/// The field of `bits` bits in `byte` that starts at bit `first`.
constexpr int bit_field(Byte byte, int first, int bits) { return (byte >> first) & ((1 << bits) - 1); }
constexpr int low_nibble(Byte byte) { return bit_field(byte, 0, 4); }
constexpr int high_nibble(Byte byte) { return bit_field(byte, 4, 4); }

/// A scale of 6 bits, in which 32 means zero.
constexpr float signed_scale(int nibble, int high_bits) { return static_cast<float>((nibble | (high_bits << 4)) - 32); }

/// The most values in a block of any type.
constexpr int kMaxBlockValues = 256;

/// Unpacks 32 codes from 16 bytes, whose low nibbles are the first 16.
void split_nibbles(const Byte* nibbles, Byte* __restrict codes) {
  for (int i = 0; i < 16; ++i) {
    codes[i] = low_nibble(nibbles[i]);
    codes[16 + i] = high_nibble(nibbles[i]);
  }
}

/// Q4_0, Q4_1, Q5_0 and Q5_1 have blocks of 32 values:
///
///   | f16 scale | f16 offset (_1 only) | 4 bytes of fifth bits (Q5 only) | 16 bytes of nibbles |
///
/// Without an offset, the middle code means zero.
template <int Bits, bool HasOffset>
void unpack_nibbles(const Byte* block, Byte* __restrict codes, float* scales, float* offsets) {
  constexpr int kMiddleCode = 1 << (Bits - 1);
  *scales = half_at(block);
  *offsets = HasOffset ? half_at(block + 2) : -kMiddleCode * *scales;
  const Byte* fifth_bits = block + (HasOffset ? 4 : 2);
  const Byte* nibbles = fifth_bits + (Bits == 5 ? 4 : 0);
  split_nibbles(nibbles, codes);
  if constexpr (Bits == 5) {
    for (int i = 0; i < 32; ++i) codes[i] |= bit_field(fifth_bits[i / 8], i % 8, 1) << 4;
  }
}

/// Q8_0 has blocks of 32 values: | f16 scale | 32 signed bytes |. Flipping their sign bit adds 128.
void unpack_q8_0(const Byte* block, Byte* __restrict codes, float* scales, float* offsets) {
  constexpr int kSignBit = 128;
  *scales = half_at(block);
  *offsets = -kSignBit * *scales;
  for (int i = 0; i < 32; ++i) codes[i] = block[2 + i] ^ kSignBit;
}

/// The 6-bit scale and minimum of one of the 8 groups of a Q4_K or Q5_K block. The first four groups have theirs in the
/// low bits of bytes 0 to 7. The others have a nibble in bytes 8 to 11, and their top bits in what bytes 0 to 7 leave.
std::pair<int, int> scale_and_minimum(const Byte* packed, int group) {
  if (group < 4) return {bit_field(packed[group], 0, 6), bit_field(packed[group + 4], 0, 6)};
  const int scale_top = bit_field(packed[group - 4], 6, 2);
  const int minimum_top = bit_field(packed[group], 6, 2);
  return {low_nibble(packed[group + 4]) | (scale_top << 4), high_nibble(packed[group + 4]) | (minimum_top << 4)};
}

/// Q4_K and Q5_K have blocks of 8 groups of 32 values:
///
///   | f16 scale factor | f16 minimum factor | 12 bytes of scales and minimums | 32 bytes of fifth bits (Q5_K only) |
///   | 128 bytes of nibbles |
///
/// Two neighbouring groups share 32 bytes of nibbles, and the first has the low ones.
template <int Bits>
void unpack_k(const Byte* block, Byte* __restrict codes, float* scales, float* offsets) {
  const float scale_factor = half_at(block);
  const float minimum_factor = half_at(block + 2);
  const Byte* packed_scales = block + 4;
  const Byte* fifth_bits = packed_scales + 12;
  const Byte* nibbles = fifth_bits + (Bits == 5 ? 32 : 0);
  for (int group = 0; group < 8; ++group) {
    const auto [scale, minimum] = scale_and_minimum(packed_scales, group);
    scales[group] = scale_factor * static_cast<float>(scale);
    offsets[group] = -minimum_factor * static_cast<float>(minimum);
    for (int i = 0; i < 32; ++i) {
      const int low = bit_field(nibbles[group / 2 * 32 + i], group % 2 * 4, 4);
      const int high = Bits == 5 ? bit_field(fifth_bits[i], group, 1) : 0;
      *codes++ = low | (high << 4);
    }
  }
}

/// Q6_K has blocks of 16 groups of 16 values, in which the middle code means zero:
///
///   | 128 bytes of low nibbles | 64 bytes of high bit pairs | 16 signed bytes of scales | f16 scale factor |
///
/// Each half of the block has four runs of 32 values, which share 64 bytes of nibbles and 32 bytes of bit pairs.
void unpack_q6_k(const Byte* block, Byte* __restrict codes, float* scales, float* /*offsets*/) {
  const Byte* nibbles = block;
  const Byte* bit_pairs = nibbles + 128;
  const Byte* group_scales = bit_pairs + 64;
  for (int half = 0; half < 2; ++half) {
    for (int run = 0; run < 4; ++run) {
      for (int i = 0; i < 32; ++i) {
        const int low = bit_field(nibbles[half * 64 + run % 2 * 32 + i], run / 2 * 4, 4);
        const int high = bit_field(bit_pairs[half * 32 + i], run * 2, 2);
        *codes++ = low | (high << 4);
      }
    }
  }
  const float factor = half_at(group_scales + 16);
  for (int group = 0; group < 16; ++group) {
    scales[group] = factor * static_cast<float>(static_cast<std::int8_t>(group_scales[group]));
  }
}

/// Q3_K has blocks of 16 groups of 16 values, in which the middle code means zero:
///
///   | 32 bytes of high bits | 64 bytes of low bit pairs | 8 bytes of nibbles and 4 of bit pairs, for the scales |
///   | f16 scale factor |
///
/// All eight runs of 32 values share the bytes of high bits, and four runs share 32 bytes of bit pairs.
void unpack_q3_k(const Byte* block, Byte* __restrict codes, float* scales, float* /*offsets*/) {
  const Byte* high_bits = block;
  const Byte* bit_pairs = high_bits + 32;
  const Byte* packed_scales = bit_pairs + 64;
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) {
      const int low = bit_field(bit_pairs[run / 4 * 32 + i], run % 4 * 2, 2);
      *codes++ = low | (bit_field(high_bits[i], run, 1) << 2);
    }
  }
  const float factor = half_at(packed_scales + 12);
  for (int group = 0; group < 16; ++group) {
    const int low = bit_field(packed_scales[group % 8], group / 8 * 4, 4);
    const int high = bit_field(packed_scales[8 + group % 4], group / 4 * 2, 2);
    scales[group] = factor * signed_scale(low, high);
  }
}

/// IQ4_NL has blocks of 32 values: | f16 scale | 16 bytes of nibbles |.
void unpack_iq4_nl(const Byte* block, Byte* codes, float* scales, float* /*offsets*/) {
  *scales = half_at(block);
  split_nibbles(block + 2, codes);
}

/// IQ4_XS has blocks of 8 groups of 32 values:
///
///   | f16 scale factor | 2 bytes of bit pairs and 4 of nibbles, for the scales | 16 bytes of nibbles for each group |
void unpack_iq4_xs(const Byte* block, Byte* codes, float* scales, float* /*offsets*/) {
  for (int group = 0; group < 8; ++group) {
    const int high = bit_field(block[2 + group / 4], group % 4 * 2, 2);
    const int low = bit_field(block[4 + group / 2], group % 2 * 4, 4);
    scales[group] = half_at(block) * signed_scale(low, high);
    split_nibbles(block + 8 + area(group, 16), codes + area(group, 32));
  }
}

/// MXFP4 has blocks of 32 values: | e8m0 scale | 16 bytes of nibbles |.
void unpack_mxfp4(const Byte* block, Byte* codes, float* scales, float* /*offsets*/) {
  *scales = from_e8m0(*block);
  split_nibbles(block + 1, codes);
}

constexpr auto kTypes = std::to_array<BlockType>({
    {0, "F32", 1, 4, kBf16, nullptr},
    {1, "F16", 1, 2, kBf16, nullptr},
    {30, "BF16", 1, 2, kBf16, nullptr},
    {8, "Q8_0", 32, 34, affine(8, 32), unpack_q8_0},
    {14, "Q6_K", 256, 210, centred(6), unpack_q6_k},
    {13, "Q5_K", 256, 176, affine(5, 32), unpack_k<5>},
    {7, "Q5_1", 32, 24, affine(5, 32), unpack_nibbles<5, true>},
    {6, "Q5_0", 32, 22, affine(5, 32), unpack_nibbles<5, false>},
    {12, "Q4_K", 256, 144, affine(4, 32), unpack_k<4>},
    {3, "Q4_1", 32, 20, affine(4, 32), unpack_nibbles<4, true>},
    {2, "Q4_0", 32, 18, affine(4, 32), unpack_nibbles<4, false>},
    {20, "IQ4_NL", 32, 18, kIq4, unpack_iq4_nl},
    {23, "IQ4_XS", 256, 136, kIq4, unpack_iq4_xs},
    {39, "MXFP4", 32, 17, kMxfp4, unpack_mxfp4},
    {11, "Q3_K", 256, 110, centred(3), unpack_q3_k},
});

/// Types that fresco does not read. They are listed so that a refusal can name them.
constexpr auto kOtherTypes = std::to_array<std::pair<std::uint32_t, std::string_view>>({
    {10, "Q2_K"},
    {16, "IQ2_XXS"},
    {17, "IQ2_XS"},
    {18, "IQ3_XXS"},
    {19, "IQ1_S"},
    {21, "IQ3_S"},
    {22, "IQ2_S"},
    {29, "IQ1_M"},
    {40, "NVFP4"},
});

}  // namespace

const BlockType& block_type(std::uint32_t id, const RawTensor& tensor) {
  if (const auto* type = std::ranges::find(kTypes, id, &BlockType::id); type != kTypes.end()) return *type;
  const auto* other = std::ranges::find(kOtherTypes, id, [](const auto& entry) { return entry.first; });
  tensor.refuse(fmt::format("is {}; fresco supports {}",
                            other != kOtherTypes.end() ? other->second : fmt::format("of the unknown type {}", id),
                            fmt::join(kTypes | std::views::transform(&BlockType::name), ", ")));
}

Matrix gguf_matrix(const RawTensor& tensor, const Shape& shape) {
  const BlockType& type = *std::ranges::find(kTypes, tensor.dtype, &BlockType::name);
  if (type.unpack == nullptr) return tensor.plain_matrix(shape);
  tensor.expect_shape(shape);
  return {rows_of(shape), static_cast<int>(shape.back()), type.encoding,
          [&type, bytes = tensor.bytes](int row, EncodedRow& out) {
            const std::size_t first_block = area(row, out.columns / type.values);
            const auto* block = reinterpret_cast<const Byte*>(bytes.get()) + first_block * type.bytes;
            std::array<Byte, kMaxBlockValues> codes;
            for (int column = 0; column < out.columns; column += type.values, block += type.bytes) {
              const int group = type.encoding.groups(column);
              type.unpack(block, codes.data(), &out.scales[group], out.offsets.empty() ? nullptr : &out.offsets[group]);
              pack_codes(type.encoding.bits, std::span(codes).first(type.values),
                         &out.codes[type.encoding.code_bytes(column)]);
            }
          }};
}

}  // namespace fresco
