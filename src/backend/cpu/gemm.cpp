// The one matrix product of the CPU backend. A tile of weights (96 x 256) is decoded to float32 once and stays in L2; a
// panel's 256 channels stay in L1; the micro-kernel broadcasts weights over 12 accumulators, and so is bound by fused
// multiply-adds.
#include "backend/cpu/gemm.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/simd_targets.h"
#include "quant/small_floats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fresco::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanelRows>;
constexpr int kLanes = hn::MaxLanes(Floats());
constexpr int kVectors = kPanelRows / kLanes;
constexpr int kMicroChannels = std::max(1, 12 / kVectors);
constexpr int kTileInputs = 256;

/// Eight codes of fewer than eight bits come from one word.
using Eight = hn::CappedTag<float, 8>;
using Codes = hn::RebindToUnsigned<Eight>;
constexpr int kCodeLanes = hn::MaxLanes(Codes());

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
  const float row_scale =
      encoding.has_row_scale() ? load<float>(row + encoding.row_bytes(factor.columns) - sizeof(float)) : 1;
  const int run = Kind == Encoding::Kind::fp8 ? count : encoding.group;
  for (const std::uint8_t* codes = row + encoding.code_bytes(first); count > 0; count -= run) {
    auto scale = hn::Set(Eight(), row_scale);
    auto offset = hn::Zero(Eight());
    if constexpr (Kind == Encoding::Kind::nvfp4) scale = hn::Set(Eight(), row_scale * from_e4m3(*group++));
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

/// Some columns of one stored row.
HWY_INLINE void decode(const Factor& factor, int index, int first, int count, float* out) {
  using enum Encoding::Kind;
  const auto [kind, bits, group] = factor.encoding;
  const auto* row =
      static_cast<const std::uint8_t*>(factor.data) + area(index, factor.encoding.row_bytes(factor.columns));
  if (kind == bf16) decode_bf16(reinterpret_cast<const Bf16*>(row) + first, count, out);
  if (kind == fp8) decode_codes<fp8, 8>(factor, row, first, count, out);
  if (kind == nvfp4) decode_codes<nvfp4, 4>(factor, row, first, count, out);
  if (kind == affine && bits == 3) decode_codes<affine, 3>(factor, row, first, count, out);
  if (kind == affine && bits == 4) decode_codes<affine, 4>(factor, row, first, count, out);
  if (kind == affine && bits == 8) decode_codes<affine, 8>(factor, row, first, count, out);
}

/// A tile keeps the orientation of its factor.
template <bool Transposed>
struct Tile {
  static constexpr int kOutputStride = Transposed ? 1 : kTileInputs + kPanelRows;  // padded against cache aliasing
  static constexpr int kInputStride = Transposed ? kTileChannels : 1;
};

template <bool Transposed, int Channels>
HWY_INLINE void multiply_micro(const float* HWY_RESTRICT weights, const float* HWY_RESTRICT in, int inputs,
                               bool accumulate, float* HWY_RESTRICT out) {
  const Floats floats;
  hn::Vec<Floats> sums[Channels * kVectors];  // NOLINT(*-avoid-c-arrays): std::array drops vector attributes
  HWY_UNROLL(16)
  for (int s = 0; s < Channels * kVectors; ++s) {
    sums[s] = accumulate ? hn::Load(floats, out + area(s, kLanes)) : hn::Zero(floats);
  }
  HWY_UNROLL(4)
  for (int i = 0; i < inputs; ++i, in += kPanelRows, weights += Tile<Transposed>::kInputStride) {
    HWY_UNROLL(16)
    for (int channel = 0; channel < Channels; ++channel) {
      const auto weight = hn::Set(floats, weights[area(channel, Tile<Transposed>::kOutputStride)]);
      HWY_UNROLL(16)
      for (int v = 0; v < kVectors; ++v) {
        auto& sum = sums[channel * kVectors + v];
        sum = hn::MulAdd(weight, hn::Load(floats, in + area(v, kLanes)), sum);
      }
    }
  }
  HWY_UNROLL(16)
  for (int s = 0; s < Channels * kVectors; ++s) hn::Store(sums[s], floats, out + area(s, kLanes));
}

/// Takes groups of `Channels` outputs while they last, and leaves the rest to narrower kernels.
template <bool Transposed, int Channels>
HWY_NOINLINE void multiply_panel(const float* weights, int outputs, const float* in, int inputs, bool accumulate,
                                 float* out) {
  for (; outputs >= Channels; outputs -= Channels) {
    multiply_micro<Transposed, Channels>(weights, in, inputs, accumulate, out);
    weights += area(Channels, Tile<Transposed>::kOutputStride);
    out += area(Channels, kPanelRows);
  }
  if constexpr (Channels > 1) {
    multiply_panel<Transposed, (Channels > 4 ? 4 : Channels / 2)>(weights, outputs, in, inputs, accumulate, out);
  }
}

template <bool Transposed>
void multiply_tiles(const Factor& factor, const Panels& in, const Panels& out) {
  using Layout = Tile<Transposed>;
  alignas(64) std::array<float, area(kTileChannels, kTileInputs + kPanelRows)> tile;
  for (int input = 0; input < factor.inputs; input += kTileInputs) {
    const int inputs = std::min(kTileInputs, factor.inputs - input);
    for (int output = 0; output < factor.outputs; output += kTileChannels) {
      const int outputs = std::min(kTileChannels, factor.outputs - output);
      for (int line = 0; line < (Transposed ? inputs : outputs); ++line) {
        if constexpr (Transposed) {
          decode(factor, input + line, output, outputs, &tile[area(line, Layout::kInputStride)]);
        } else {
          decode(factor, output + line, input, inputs, &tile[area(line, Layout::kOutputStride)]);
        }
      }
      for (int panel = 0; panel < in.count; ++panel) {
        multiply_panel<Transposed, kMicroChannels>(tile.data(), outputs, in.from_channel(input).panel(panel), inputs,
                                                   factor.accumulate || input > 0,
                                                   out.from_channel(output).panel(panel));
      }
    }
  }
}

void multiply_here(const Factor& factor, const Panels& in, const Panels& out) {
  if (factor.transposed) {
    multiply_tiles<true>(factor, in, out);
  } else {
    multiply_tiles<false>(factor, in, out);
  }
}

}  // namespace
}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fresco::cpu {

HWY_EXPORT(multiply_here);

void multiply(const Factor& factor, const Panels& in, const Panels& out) {
  HWY_DYNAMIC_DISPATCH(multiply_here)(factor, in, out);
}

}  // namespace fresco::cpu
#endif
