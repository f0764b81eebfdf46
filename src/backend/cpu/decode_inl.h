// A factor's stored rows to float32, or to pairs of bf16. Highway compiles this once for each instruction set.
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
/// The most columns that are decoded at once.
inline constexpr int kTileInputs = 256;

/// Eight codes of fewer than eight bits come from one word.
using Eight = hn::CappedTag<float, 8>;
using Codes = hn::RebindToUnsigned<Eight>;
inline constexpr int kCodeLanes = hn::MaxLanes(Codes());

template <class T>
HWY_INLINE T load(const std::uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// Reads up to a byte past the codes, where a row's groups lie.
template <int Bits>
HWY_INLINE hn::Vec<Codes> load_codes(const std::uint8_t* row, int column) {
  const Codes codes;
  if constexpr (Bits == 8) {
    return hn::PromoteTo(codes, hn::LoadU(hn::Rebind<std::uint8_t, Codes>(), row + column));
  } else {
    const auto word = hn::Set(codes, load<std::uint32_t>(row + area(column / 8, Bits)) >> column % 8 * Bits);
    return (word >> hn::Iota(codes, 0) * hn::Set(codes, Bits)) & hn::Set(codes, (1U << Bits) - 1);
  }
}

/// Codes of a sign, an exponent and `Fraction` bits. Read as if it were normal, a subnormal is too large by half its
/// distance from the least normal number.
template <int Bits, int Fraction, int Bias>
HWY_INLINE hn::Vec<Eight> small_float(hn::Vec<Codes> code) {
  const Codes codes;
  const auto size = code & hn::Set(codes, (1U << (Bits - 1)) - 1);
  const auto normal = hn::BitCast(Eight(), hn::ShiftLeft<23 - Fraction>(size) + hn::Set(codes, (127U - Bias) << 23U));
  const auto value = hn::Min(normal, normal + normal - hn::Set(Eight(), 2.0F / (1 << Bias)));
  return hn::Or(value, hn::BitCast(Eight(), hn::ShiftLeft<32 - Bits>(code ^ size)));
}

template <Encoding::Kind Kind, int Bits>
HWY_INLINE void decode_codes(const Factor& factor, const std::uint8_t* row, int first, int count, float* out) {
  const Encoding encoding = factor.encoding;
  const std::uint8_t* group = row + encoding.code_bytes(factor.columns) + encoding.group_bytes(first);
  const int run = Kind == Encoding::Kind::fp8 ? count : encoding.group;
  for (const std::uint8_t* codes = row + encoding.code_bytes(first); count > 0; count -= run) {
    auto scale = hn::Set(Eight(), 1);
    auto offset = hn::Zero(Eight());
    if constexpr (Kind == Encoding::Kind::nvfp4) scale = hn::Set(Eight(), from_e4m3(*group++));
    if constexpr (Kind == Encoding::Kind::affine) {
      scale = hn::Set(Eight(), to_float(load<AffineGroup>(group).scale));
      offset = hn::Set(Eight(), to_float(load<AffineGroup>(group).offset));
      group += sizeof(AffineGroup);
    }
    for (int done = 0; done < run; done += 16, codes += area(2, Bits), out += 16) {
      HWY_UNROLL(4)
      for (int i = 0; i < 16; i += kCodeLanes) {
        const auto code = load_codes<Bits>(codes, i);
        auto level = hn::ConvertTo(Eight(), hn::BitCast(hn::RebindToSigned<Eight>(), code));
        if constexpr (Kind == Encoding::Kind::fp8) level = small_float<8, 3, 7>(code);
        if constexpr (Kind == Encoding::Kind::nvfp4) level = small_float<4, 1, 1>(code);
        hn::StoreU(hn::MulAdd(level, scale, offset), Eight(), out + i);
      }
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

HWY_INLINE const std::uint8_t* stored_row(const Factor& factor, int index) {
  return static_cast<const std::uint8_t*>(factor.data) + area(index, factor.encoding.row_bytes(factor.columns));
}

HWY_INLINE float row_scale(const Factor& factor, int index) {
  return load<float>(stored_row(factor, index + 1) - sizeof(float));
}

/// Some columns of one stored row, without its scale.
HWY_INLINE void decode(const Factor& factor, int index, int first, int count, float* out) {
  using enum Encoding::Kind;
  const auto [kind, bits, group] = factor.encoding;
  const std::uint8_t* row = stored_row(factor, index);
  if (kind == bf16) decode_bf16(reinterpret_cast<const Bf16*>(row) + first, count, out);
  if (kind == fp8) decode_codes<fp8, 8>(factor, row, first, count, out);
  if (kind == nvfp4) decode_codes<nvfp4, 4>(factor, row, first, count, out);
  if (kind == affine && bits == 3) decode_codes<affine, 3>(factor, row, first, count, out);
  if (kind == affine && bits == 4) decode_codes<affine, 4>(factor, row, first, count, out);
  if (kind == affine && bits == 8) decode_codes<affine, 8>(factor, row, first, count, out);
}

#if HWY_TARGET == HWY_AVX3_ZEN4
// A pair of bf16 has the size of a float, and is kept in one's place. Its first half is the lower.
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Repartition<hwy::bfloat16_t, Floats>;

/// Each as bf16, in the lower half of its word.
HWY_INLINE hn::Vec<Words> rounded(hn::Vec<Floats> values) {
  const auto halves = hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), values);
  return hn::PromoteTo(Words(), hn::BitCast(hn::Rebind<std::uint16_t, Floats>(), halves));
}

HWY_INLINE void store_pairs(hn::Vec<Words> first, hn::Vec<Words> second, float* out) {
  hn::StoreU(hn::BitCast(Floats(), first | hn::ShiftLeft<16>(second)), Floats(), out);
}

/// A group's 16 values fill a vector, and each byte of codes picks two of them.
HWY_INLINE void look_up_pairs(const Factor& factor, const std::uint8_t* row, int first, int count, float* out) {
  const Encoding encoding = factor.encoding;
  const std::uint8_t* group = row + encoding.code_bytes(factor.columns) + encoding.group_bytes(first);
  const std::uint8_t* codes = row + first / 2;
  for (; count > 0; count -= encoding.group, group += sizeof(AffineGroup)) {
    const auto [scale, offset] = load<AffineGroup>(group);
    const auto values = rounded(
        hn::MulAdd(hn::Iota(Floats(), 0), hn::Set(Floats(), to_float(scale)), hn::Set(Floats(), to_float(offset))));
    const auto value_of = [&](hn::Vec<Words> code)
                              HWY_ATTR { return hn::TableLookupLanes(values, hn::IndicesFromVec(Words(), code)); };
    for (int done = 0; done < encoding.group; done += 2 * kLanes, codes += kLanes, out += kLanes) {
      const auto bytes = hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<std::uint8_t, Words>(), codes));
      store_pairs(value_of(bytes & hn::Set(Words(), 15)), value_of(hn::ShiftRight<4>(bytes)), out);
    }
  }
}

/// As `decode`, in half the room.
HWY_INLINE void decode_pairs(const Factor& factor, int index, int first, int count, float* out) {
  const auto [kind, bits, group] = factor.encoding;
  if (kind == Encoding::Kind::bf16) {
    std::memcpy(out, stored_row(factor, index) + first * sizeof(Bf16), count * sizeof(Bf16));
  } else if (kind == Encoding::Kind::affine && bits == 4 && group >= 2 * kLanes) {
    look_up_pairs(factor, stored_row(factor, index), first, count, out);
  } else {
    alignas(64) std::array<float, kTileInputs> values;
    decode(factor, index, first, count, values.data());
    for (int i = 0; i < count; i += 2 * kLanes) {
      const auto pairs =
          hn::OrderedDemote2To(Halves(), hn::Load(Floats(), &values[i]), hn::Load(Floats(), &values[i + kLanes]));
      hn::StoreU(hn::BitCast(Floats(), pairs), Floats(), out + i / 2);
    }
  }
}

/// Some columns of two bf16 rows, each beside its neighbour in the next row.
HWY_INLINE void pair_rows(const Factor& factor, int index, int first, int count, float* HWY_RESTRICT out) {
  const Bf16* row = reinterpret_cast<const Bf16*>(stored_row(factor, index)) + first;
  for (int i = 0; i < count; ++i) {
    out[i] = std::bit_cast<float>(row[i].bits | std::uint32_t{row[factor.columns + i].bits} << 16U);
  }
}
#endif

}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
