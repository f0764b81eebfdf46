#include "checkpoint/gguf_blocks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

namespace fresco {
namespace {

using Byte = std::uint8_t;

float half_at(const Byte* bytes) { return load_number(NumberType::f16, reinterpret_cast<const char*>(bytes)); }

/// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, an offset unless zero lies in the middle, 32 fifth bits if any, and 16 bytes
/// whose low nibbles come first.
template <int Bits, bool HasOffset>
void unpack_nibbles(const Byte* block, Byte* __restrict codes, float* scales, float* offsets) {
  *scales = half_at(block);
  *offsets = HasOffset ? half_at(block + 2) : -(1 << (Bits - 1)) * *scales;
  const Byte* fifth = block + (HasOffset ? 4 : 2);
  const Byte* low = fifth + (Bits == 5 ? 4 : 0);
  for (int i = 0; i < 16; ++i) {
    codes[i] = low[i] & 15;
    codes[16 + i] = low[i] >> 4;
  }
  if constexpr (Bits == 5) {
    for (int i = 0; i < 32; ++i) codes[i] |= (fifth[i / 8] >> i % 8 & 1) << 4;
  }
}

void unpack_q8_0(const Byte* block, Byte* __restrict codes, float* scales, float* offsets) {
  *scales = half_at(block);
  *offsets = -128 * *scales;
  for (int i = 0; i < 32; ++i) codes[i] = block[2 + i] ^ 0x80;
}

/// Q4_K and Q5_K: two factors, then a 6-bit scale and minimum for each of 8 groups, then fifth bits if any, then
/// nibbles that serve two groups each.
template <int Bits>
void unpack_k(const Byte* block, Byte* __restrict codes, float* scales, float* offsets) {
  const float scale_factor = half_at(block);
  const float minimum_factor = half_at(block + 2);
  const Byte* sixes = block + 4;
  const Byte* fifth = block + 16;
  const Byte* low = fifth + (Bits == 5 ? 32 : 0);
  for (int group = 0; group < 8; ++group) {
    const int scale = group < 4 ? sixes[group] & 63 : (sixes[group + 4] & 15) | sixes[group - 4] >> 6 << 4;
    const int minimum = group < 4 ? sixes[group + 4] & 63 : sixes[group + 4] >> 4 | sixes[group] >> 6 << 4;
    scales[group] = scale_factor * static_cast<float>(scale);
    offsets[group] = -minimum_factor * static_cast<float>(minimum);
    for (int i = 0; i < 32; ++i) {
      *codes++ = (low[group / 2 * 32 + i] >> group % 2 * 4 & 15) | (Bits == 5 ? (fifth[i] >> group & 1) << 4 : 0);
    }
  }
}

/// 128 bytes of low nibbles, 64 of high pairs, a signed scale for each of 16 groups, and their factor.
void unpack_q6_k(const Byte* block, Byte* __restrict codes, float* scales, float* offsets) {
  for (int run = 0; run < 8; ++run) {
    const Byte* low = &block[run / 4 * 64 + run % 2 * 32];
    const Byte* high = &block[128 + run / 4 * 32];
    for (int i = 0; i < 32; ++i) *codes++ = (low[i] >> run % 4 / 2 * 4 & 15) | (high[i] >> run % 4 * 2 & 3) << 4;
  }
  const float factor = half_at(block + 208);
  for (int group = 0; group < 16; ++group) {
    scales[group] = factor * static_cast<float>(static_cast<std::int8_t>(block[192 + group]));
    offsets[group] = -32 * scales[group];
  }
}

constexpr auto kTypes = std::to_array<BlockType>({
    {0, "F32", 1, 4, kBf16, nullptr},
    {1, "F16", 1, 2, kBf16, nullptr},
    {30, "BF16", 1, 2, kBf16, nullptr},
    {8, "Q8_0", 32, 34, affine(8, 32), unpack_q8_0},
    {14, "Q6_K", 256, 210, affine(8, 16), unpack_q6_k},
    {13, "Q5_K", 256, 176, affine(8, 32), unpack_k<5>},
    {7, "Q5_1", 32, 24, affine(8, 32), unpack_nibbles<5, true>},
    {6, "Q5_0", 32, 22, affine(8, 32), unpack_nibbles<5, false>},
    {12, "Q4_K", 256, 144, affine(4, 32), unpack_k<4>},
    {3, "Q4_1", 32, 20, affine(4, 32), unpack_nibbles<4, true>},
    {2, "Q4_0", 32, 18, affine(4, 32), unpack_nibbles<4, false>},
});

constexpr auto kOtherTypes = std::to_array<std::pair<std::uint32_t, std::string_view>>({{10, "Q2_K"},
                                                                                        {11, "Q3_K"},
                                                                                        {16, "IQ2_XXS"},
                                                                                        {17, "IQ2_XS"},
                                                                                        {18, "IQ3_XXS"},
                                                                                        {19, "IQ1_S"},
                                                                                        {20, "IQ4_NL"},
                                                                                        {21, "IQ3_S"},
                                                                                        {22, "IQ2_S"},
                                                                                        {23, "IQ4_XS"},
                                                                                        {29, "IQ1_M"},
                                                                                        {39, "MXFP4"},
                                                                                        {40, "NVFP4"}});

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
            const auto* block =
                reinterpret_cast<const Byte*>(bytes.get()) + area(row, out.columns / type.values) * type.bytes;
            std::array<Byte, 256> codes;
            for (int column = 0; column < out.columns; column += type.values, block += type.bytes) {
              const int group = type.encoding.groups(column);
              type.unpack(block, codes.data(), &out.scales[group], &out.offsets[group]);
              pack_codes(type.encoding.bits, std::span(codes).first(type.values),
                         &out.codes[type.encoding.code_bytes(column)]);
            }
          }};
}

}  // namespace fresco
