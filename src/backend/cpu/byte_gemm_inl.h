// Affine weights of 3 or 4 bits times int8 inputs, with AVX-512's dot products of four bytes. Codes are multiplied as
// they are, and a group's scale and offset meet its whole sum. It is bound by those dot products.
//
// A rounded panel has, for each group of channels, lines with four neighbouring bytes in each lane, then a line of the
// lanes' scales, then one of their sums.
#if defined(FRESCO_CPU_BYTE_GEMM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FRESCO_CPU_BYTE_GEMM_INL
#undef FRESCO_CPU_BYTE_GEMM_INL
#else
#define FRESCO_CPU_BYTE_GEMM_INL
#endif

#include <span>
#include <vector>

#include "backend/cpu/decode_inl.h"

#if HWY_TARGET <= HWY_AVX3_DL
HWY_BEFORE_NAMESPACE();
namespace fresco::cpu::HWY_NAMESPACE {

using Sums = hn::RebindToSigned<Floats>;
using CodeBytes = hn::Repartition<std::uint8_t, Floats>;
using InputBytes = hn::Repartition<std::int8_t, Floats>;

inline constexpr int kQuad = 4;
inline constexpr int kByteChannels = 12;

/// In place: what is written never overtakes what is still to be read.
HWY_INLINE void round_panel(float* panel, int channels, int group) {
  const Floats floats;
  float* out = panel;
  for (const float* in = panel; in != panel + area(channels, kLanes);) {
    auto peak = hn::Set(floats, 1e-30F);
    auto poison = hn::Zero(floats);  // NaN if any input is not finite
    for (int i = 0; i < group; ++i) {
      const auto value = hn::Load(floats, in + area(i, kLanes));
      peak = hn::Max(hn::Abs(value), peak);
      poison = hn::MulAdd(value, hn::Zero(floats), poison);
    }
    const auto scale = peak * hn::Set(floats, 1.0F / 127);
    const auto inverse = hn::Set(floats, 1) / scale;
    auto total = hn::Zero(Sums());
    for (int i = 0; i < group; i += kQuad, out += kLanes) {
      auto quad = hn::Zero(Sums());
      for (int byte = 0; byte < kQuad; ++byte, in += kLanes) {
        const auto level = hn::NearestInt(hn::Load(floats, in) * inverse);
        total = total + level;
        quad = quad | hn::ShiftLeftSame(level & hn::Set(Sums(), 0xFF), 8 * byte);
      }
      hn::Store(hn::BitCast(floats, quad), floats, out);
    }
    hn::Store(scale, floats, out);
    hn::Store(hn::MulAdd(hn::ConvertTo(floats, total), scale, poison), floats, out + kLanes);
    out += area(2, kLanes);
  }
}

/// The same `kByteInputs` columns of a few rows.
struct alignas(64) CodeBlock {
  std::array<std::array<std::uint8_t, kByteInputs>, kByteChannels> codes;
  std::array<std::array<float, 2 * kByteInputs / 16>, kByteChannels> groups;  ///< Each one's scale and offset.
};

/// Each 64-bit lane gets the bytes that hold eight codes, and then each byte its own bits of those.
template <int Group>
HWY_INLINE void fill_channel(const Factor& factor, int index, int channel, std::span<CodeBlock> blocks) {
  const CodeBytes bytes;
  const hn::CappedTag<float, 2 * kByteInputs / Group> numbers;
  const hn::Rebind<hwy::bfloat16_t, decltype(numbers)> halves;
  const Encoding encoding = factor.encoding;
  const auto bits = hn::Set(bytes, encoding.bits);
  const auto place = hn::Iota(bytes, 0) & hn::Set(bytes, 7);
  const auto sources = hn::IndicesFromVec(bytes, hn::ShiftRight<3>(hn::Iota(bytes, 0)) * bits + place);
  const std::uint8_t* codes = stored_row(factor, index);
  const auto* groups = reinterpret_cast<const hwy::bfloat16_t*>(codes + encoding.code_bytes(factor.columns));
  const int block_bytes = encoding.code_bytes(kByteInputs);
  for (CodeBlock& block : blocks) {
    const auto spread = hn::TableLookupLanes(hn::LoadN(bytes, codes, block_bytes), sources);
    const auto shifted =
        hn::MultiRotateRight(hn::BitCast(hn::Repartition<std::uint64_t, Floats>(), spread), place * bits);
    hn::Store(hn::BitCast(bytes, shifted) & hn::Set(bytes, (1 << encoding.bits) - 1), bytes,
              block.codes[channel].data());
    hn::Store(hn::PromoteTo(numbers, hn::LoadU(halves, groups)), numbers, block.groups[channel].data());
    codes += block_bytes;
    groups += hn::Lanes(halves);
  }
}

template <int Group, int Channels>
HWY_NOINLINE void multiply_blocks(std::span<const CodeBlock> blocks, const float* HWY_RESTRICT in,
                                  float* HWY_RESTRICT out) {
  const Floats floats;
  hn::Vec<Floats> totals[Channels];  // NOLINT(*-avoid-c-arrays): std::array drops vector attributes
  for (auto& total : totals) total = hn::Zero(floats);
  for (const CodeBlock& block : blocks) {
    for (int group = 0; group < kByteInputs / Group; ++group, in += area(2, kLanes)) {
      hn::Vec<Sums> sums[Channels];  // NOLINT(*-avoid-c-arrays)
      for (auto& sum : sums) sum = hn::Zero(Sums());
      HWY_UNROLL(16)
      for (int i = 0; i < Group; i += kQuad, in += kLanes) {
        const auto inputs = hn::BitCast(InputBytes(), hn::Load(floats, in));
        HWY_UNROLL(16)
        for (int c = 0; c < Channels; ++c) {
          const auto quad = hn::Set(Sums(), load<std::int32_t>(&block.codes[c][group * Group + i]));
          sums[c] = hn::SumOfMulQuadAccumulate(Sums(), hn::BitCast(CodeBytes(), quad), inputs, sums[c]);
        }
      }
      HWY_UNROLL(16)
      for (int c = 0; c < Channels; ++c) {
        const float* numbers = &block.groups[c][area(2, group)];
        totals[c] =
            hn::MulAdd(hn::ConvertTo(floats, sums[c]) * hn::Load(floats, in), hn::Set(floats, numbers[0]), totals[c]);
        totals[c] = hn::MulAdd(hn::Load(floats, in + kLanes), hn::Set(floats, numbers[1]), totals[c]);
      }
    }
  }
  HWY_UNROLL(16)
  for (int c = 0; c < Channels; ++c) hn::Store(totals[c], floats, out + area(c, kLanes));
}

/// From `output` on, takes `Channels` at a time while they last, and leaves the rest to narrower kernels.
template <int Group, int Channels = kByteChannels>
void multiply_bytes(const Factor& factor, const Panels& in, const Panels& out, int output) {
  thread_local std::vector<CodeBlock> blocks;
  blocks.resize(factor.inputs / kByteInputs);
  for (; output + Channels <= factor.outputs; output += Channels) {
    for (int c = 0; c < Channels; ++c) fill_channel<Group>(factor, output + c, c, blocks);
    for (int panel = 0; panel < in.count; ++panel)
      multiply_blocks<Group, Channels>(blocks, in.panel(panel), out.from_channel(output).panel(panel));
  }
  if constexpr (Channels > 1) multiply_bytes<Group, (Channels > 8 ? 8 : Channels > 4 ? 4 : 1)>(factor, in, out, output);
}

}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
