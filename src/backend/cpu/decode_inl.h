// Decodes stored rows of weights to float32, or to pairs of bf16. Highway compiles this once for each instruction set.
#if defined(FRESCO_CPU_DECODE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FRESCO_CPU_DECODE_INL
#undef FRESCO_CPU_DECODE_INL
#else
#define FRESCO_CPU_DECODE_INL
#endif

#include <hwy/highway.h>

#include <cstring>

#include "backend/cpu/gemm.h"
#include "quant/small_floats.h"

HWY_BEFORE_NAMESPACE();
namespace fresco::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanelRows>;
inline constexpr int kLanes = hn::MaxLanes(Floats());
/// The input channels of one weight tile, and so the most columns that are decoded at once.
inline constexpr int kTileInputs = 256;

/// Codes are decoded up to eight at a time, because eight codes fill whole bytes.
using Eight = hn::CappedTag<float, 8>;
using Codes = hn::RebindToUnsigned<Eight>;
inline constexpr int kCodeLanes = hn::MaxLanes(Codes());

template <class T>
HWY_INLINE T load(const std::uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// One code in each lane, from `column` on. It may read a few bytes past the codes, which is safe as the row's groups
/// follow.
template <int Bits>
HWY_INLINE hn::Vec<Codes> load_codes(const std::uint8_t* row, int column) {
  const Codes codes;
  if constexpr (Bits == 8) {
    return hn::PromoteTo(codes, hn::LoadU(hn::Rebind<std::uint8_t, Codes>(), row + column));
  } else if constexpr (Bits > 4) {
    // A lane has room for four codes.
    const auto eight_codes = load<std::uint64_t>(row + area(column / 8, Bits)) >> (column % 8 * Bits);
    const auto words = hn::IfThenElse(hn::FirstN(codes, 4), hn::Set(codes, static_cast<std::uint32_t>(eight_codes)),
                                      hn::Set(codes, static_cast<std::uint32_t>(eight_codes >> (4 * Bits))));
    const auto shifts = (hn::Iota(codes, 0) & hn::Set(codes, 3)) * hn::Set(codes, Bits);
    return (words >> shifts) & hn::Set(codes, (1U << Bits) - 1);
  } else {
    const auto eight_codes = load<std::uint32_t>(row + area(column / 8, Bits));
    const auto word = hn::Set(codes, eight_codes >> (column % 8 * Bits));
    const auto shifts = hn::Iota(codes, 0) * hn::Set(codes, Bits);
    const auto mask = hn::Set(codes, (1U << Bits) - 1);
    return (word >> shifts) & mask;
  }
}

HWY_INLINE hn::Vec<Eight> decode_e4m3(hn::Vec<Codes> code) {
  using namespace e4m3_format;
  const Codes codes;
  const auto magnitude = code & hn::Set(codes, kSign - 1);
  const auto as_normal = hn::BitCast(Eight(), hn::ShiftLeft<kShift>(magnitude) + hn::Set(codes, kRebias));
  // Read as a normal number, a subnormal lands halfway between its value and the least normal number. Undoing that
  // gives a smaller value only for subnormals, so the minimum picks the right one.
  const auto as_subnormal = as_normal + as_normal - hn::Set(Eight(), kLeastNormal);
  const auto sign = hn::BitCast(Eight(), hn::ShiftLeft<24>(code ^ magnitude));
  return hn::Or(hn::Min(as_normal, as_subnormal), sign);
}

template <Encoding::Kind Kind, int Bits>
HWY_INLINE void decode_codes(const GemmWeights& weights, const std::uint8_t* row, int first, int count, float* out) {
  using enum Encoding::Kind;
  constexpr int kStep = 16;  // the smallest group
  const Encoding encoding = weights.encoding;
  const CodeTable meanings = encoding.code_table();
  const auto levels = hn::LoadDup128(hn::Repartition<std::int8_t, Codes>(), meanings.levels.data());
  const std::uint8_t* codes = row + encoding.code_bytes(first);
  const std::uint8_t* group = row + encoding.code_bytes(weights.columns) + encoding.group_bytes(first);
  const int run = Kind == fp8 ? count : encoding.group;  // the columns that share a scale
  const int run_bytes = encoding.group_bytes(run);
  for (; count > 0; count -= run, group += run_bytes) {
    float scale = 1;
    float offset = 0;
    if constexpr (Kind != fp8) scale = encoding.has_e4m3_scales() ? from_e4m3(*group) : to_float(load<Bf16>(group));
    if constexpr (Kind == table) scale *= meanings.unit;
    if constexpr (Kind == affine) offset = to_float(load<AffineGroup>(group).offset);
    if constexpr (Kind == centred) offset = static_cast<float>(-encoding.middle_code()) * scale;
    for (int done = 0; done < run; done += kStep) {
      HWY_UNROLL(4)
      for (int i = 0; i < kStep; i += kCodeLanes) {
        const auto code = load_codes<Bits>(codes, i);
        auto integer = hn::BitCast(hn::RebindToSigned<Eight>(), code);
        // The lookup fills each lane's lowest byte, and the shifts extend its sign.
        if constexpr (Kind == table)
          integer = hn::ShiftRight<24>(hn::ShiftLeft<24>(hn::TableLookupBytes(levels, integer)));
        const auto level = Kind == fp8 ? decode_e4m3(code) : hn::ConvertTo(Eight(), integer);
        hn::StoreU(hn::MulAdd(level, hn::Set(Eight(), scale), hn::Set(Eight(), offset)), Eight(), out + i);
      }
      codes += area(kStep / 8, Bits);
      out += kStep;
    }
  }
}

HWY_INLINE void decode_bf16(const Bf16* in, int count, float* out) {
  const Floats floats;
  const hn::Rebind<hwy::bfloat16_t, Floats> halves;
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto packed = hn::LoadU(halves, reinterpret_cast<const hwy::bfloat16_t*>(in + i));
    hn::StoreU(hn::PromoteTo(floats, packed), floats, out + i);
  }
  for (; i < count; ++i) out[i] = to_float(in[i]);
}

HWY_INLINE const std::uint8_t* stored_row(const GemmWeights& weights, int index) {
  return static_cast<const std::uint8_t*>(weights.data) + area(index, weights.encoding.row_bytes(weights.columns));
}

HWY_INLINE float row_scale(const GemmWeights& weights, int index) {
  return load<float>(stored_row(weights, index + 1) - sizeof(float));
}

/// Decodes `count` columns of stored row `index`, from column `first` on. The row's own scale is not applied.
HWY_INLINE void decode(const GemmWeights& weights, int index, int first, int count, float* out) {
  using enum Encoding::Kind;
  const std::uint8_t* row = stored_row(weights, index);
  switch (weights.encoding.kind) {
    case bf16:
      return decode_bf16(reinterpret_cast<const Bf16*>(row) + first, count, out);
    case fp8:
      return decode_codes<fp8, 8>(weights, row, first, count, out);
    case table:
      return decode_codes<table, 4>(weights, row, first, count, out);
    case centred:
      if (weights.encoding.bits == 3) return decode_codes<centred, 3>(weights, row, first, count, out);
      HWY_ASSERT(weights.encoding.bits == 6);
      return decode_codes<centred, 6>(weights, row, first, count, out);
    case affine:
      if (weights.encoding.bits == 3) return decode_codes<affine, 3>(weights, row, first, count, out);
      if (weights.encoding.bits == 4) return decode_codes<affine, 4>(weights, row, first, count, out);
      if (weights.encoding.bits == 5) return decode_codes<affine, 5>(weights, row, first, count, out);
      if (weights.encoding.bits == 6) return decode_codes<affine, 6>(weights, row, first, count, out);
      HWY_ASSERT(weights.encoding.bits == 8);
      return decode_codes<affine, 8>(weights, row, first, count, out);
  }
}

#if HWY_TARGET == HWY_AVX3_ZEN4
// A pair of bf16 has the size of a float, and is stored in arrays of floats. The first of the pair is the lower half.
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Repartition<hwy::bfloat16_t, Floats>;

/// Rounds each value to bf16, which it leaves in the lower half of its word.
HWY_INLINE hn::Vec<Words> rounded(hn::Vec<Floats> values) {
  const auto halves = hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), values);
  return hn::PromoteTo(Words(), hn::BitCast(hn::Rebind<std::uint16_t, Floats>(), halves));
}

HWY_INLINE void store_pairs(hn::Vec<Words> first, hn::Vec<Words> second, float* out) {
  hn::StoreU(hn::BitCast(Floats(), first | hn::ShiftLeft<16>(second)), Floats(), out);
}

/// Decodes 4-bit affine codes by table lookup. A group's 16 possible values fill one vector, and each byte of codes
/// selects two of them.
HWY_INLINE void look_up_pairs(const GemmWeights& weights, const std::uint8_t* row, int first, int count, float* out) {
  const Encoding encoding = weights.encoding;
  const std::uint8_t* group = row + encoding.code_bytes(weights.columns) + encoding.group_bytes(first);
  const std::uint8_t* codes = row + first / 2;
  for (; count > 0; count -= encoding.group, group += sizeof(AffineGroup)) {
    const auto [scale, offset] = load<AffineGroup>(group);
    const auto values = rounded(
        hn::MulAdd(hn::Iota(Floats(), 0), hn::Set(Floats(), to_float(scale)), hn::Set(Floats(), to_float(offset))));
    const auto value_of = [&](hn::Vec<Words> code)
                              HWY_ATTR { return hn::TableLookupLanes(values, hn::IndicesFromVec(Words(), code)); };
    for (int done = 0; done < encoding.group; done += 2 * kLanes, codes += kLanes, out += kLanes) {
      const auto bytes = hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<std::uint8_t, Words>(), codes));
      const auto low_nibbles = bytes & hn::Set(Words(), 0xF);
      const auto high_nibbles = hn::ShiftRight<4>(bytes);
      store_pairs(value_of(low_nibbles), value_of(high_nibbles), out);
    }
  }
}

/// Like `decode`, but it writes `count / 2` pairs of bf16.
HWY_INLINE void decode_pairs(const GemmWeights& weights, int index, int first, int count, float* out) {
  const auto [kind, bits, group, table] = weights.encoding;
  if (kind == Encoding::Kind::bf16) {
    std::memcpy(out, stored_row(weights, index) + first * sizeof(Bf16), count * sizeof(Bf16));
  } else if (kind == Encoding::Kind::affine && bits == 4 && group >= 2 * kLanes) {
    look_up_pairs(weights, stored_row(weights, index), first, count, out);
  } else {
    alignas(kCacheLineBytes) std::array<float, kTileInputs> values;
    decode(weights, index, first, count, values.data());
    for (int i = 0; i < count; i += 2 * kLanes) {
      const auto pairs =
          hn::OrderedDemote2To(Halves(), hn::Load(Floats(), &values[i]), hn::Load(Floats(), &values[i + kLanes]));
      hn::StoreU(hn::BitCast(Floats(), pairs), Floats(), out + i / 2);
    }
  }
}

/// For transposed bf16 weights: pairs each of `count` columns of row `index` with the same column of the next row.
HWY_INLINE void pair_rows(const GemmWeights& weights, int index, int first, int count, float* HWY_RESTRICT out) {
  const Bf16* row = reinterpret_cast<const Bf16*>(stored_row(weights, index)) + first;
  for (int i = 0; i < count; ++i) {
    const std::uint32_t lower = row[i].bits;
    const std::uint32_t upper = row[weights.columns + i].bits;
    out[i] = std::bit_cast<float>(lower | (upper << 16U));
  }
}
#endif

}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
