// x86's GEMM for affine weights of 3 or 4 bits and int8 activations. int8_panel_inl.h has the formula and the layout.
// It is bound by AVX-512 VNNI's dot products. Its tiles:
//
//   code tile      12 outputs x 64 inputs    unpacked to one byte for each code; a row of them serves all panels
//   micro-kernel   16 rows    x 12 outputs   12 int32 accumulators for the current group, and 12 float ones in all
#if defined(FRESCO_CPU_INT8_GEMM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FRESCO_CPU_INT8_GEMM_INL
#undef FRESCO_CPU_INT8_GEMM_INL
#else
#define FRESCO_CPU_INT8_GEMM_INL
#endif

#include <span>
#include <vector>

#include "backend/cpu/int8_panel_inl.h"

#if HWY_TARGET <= HWY_AVX3_DL
HWY_BEFORE_NAMESPACE();
namespace fresco::cpu::HWY_NAMESPACE {

using CodeBytes = hn::Repartition<std::uint8_t, Floats>;
using InputBytes = hn::Repartition<std::int8_t, Floats>;

inline constexpr int kInt8TileChannels = 12;
inline constexpr int kSmallestGroup = 16;

struct alignas(kCacheLineBytes) CodeTile {
  std::array<std::array<std::uint8_t, kInt8TileInputs>, kInt8TileChannels> codes;
  /// The scale and the offset of each group.
  std::array<std::array<float, 2 * kInt8TileInputs / kSmallestGroup>, kInt8TileChannels> groups;
};

/// Unpacks row `index` of the weights into output `channel` of the tiles. A byte shuffle gives each 64-bit lane the
/// bytes that hold its eight codes. A multishift then moves each code to the bottom of its own byte.
template <int Group>
HWY_INLINE void fill_channel(const GemmWeights& weights, int index, int channel, std::span<CodeTile> tiles) {
  const CodeBytes bytes;
  const hn::CappedTag<float, 2 * kInt8TileInputs / Group> numbers;
  const hn::Rebind<hwy::bfloat16_t, decltype(numbers)> halves;
  const Encoding encoding = weights.encoding;
  const auto bits = hn::Set(bytes, encoding.bits);
  const auto lane = hn::ShiftRight<3>(hn::Iota(bytes, 0));
  const auto place = hn::Iota(bytes, 0) & hn::Set(bytes, 7);  // within the lane
  const auto sources = hn::IndicesFromVec(bytes, lane * bits + place);
  const auto code_mask = hn::Set(bytes, (1 << encoding.bits) - 1);
  const std::uint8_t* codes = stored_row(weights, index);
  const auto* groups = reinterpret_cast<const hwy::bfloat16_t*>(codes + encoding.code_bytes(weights.columns));
  const int tile_bytes = encoding.code_bytes(kInt8TileInputs);
  for (CodeTile& tile : tiles) {
    const auto spread = hn::TableLookupLanes(hn::LoadN(bytes, codes, tile_bytes), sources);
    const auto shifted =
        hn::MultiRotateRight(hn::BitCast(hn::Repartition<std::uint64_t, Floats>(), spread), place * bits);
    hn::Store(hn::BitCast(bytes, shifted) & code_mask, bytes, tile.codes[channel].data());
    hn::Store(hn::PromoteTo(numbers, hn::LoadU(halves, groups)), numbers, tile.groups[channel].data());
    codes += tile_bytes;
    groups += hn::Lanes(halves);
  }
}

template <int Group, int Channels>
HWY_NOINLINE void int8_micro_kernel(std::span<const CodeTile> tiles, const float* HWY_RESTRICT in,
                                    float* HWY_RESTRICT out) {
  const Floats floats;
  hn::Vec<Floats> totals[Channels];  // NOLINT(*-avoid-c-arrays): std::array drops vector attributes
  for (auto& total : totals) total = hn::Zero(floats);
  for (const CodeTile& tile : tiles) {
    for (int group = 0; group < kInt8TileInputs / Group; ++group, in += area(2, kLanes)) {
      hn::Vec<Sums> sums[Channels];  // NOLINT(*-avoid-c-arrays)
      for (auto& sum : sums) sum = hn::Zero(Sums());
      HWY_UNROLL(16)
      for (int i = 0; i < Group; i += kQuad, in += kLanes) {
        const auto inputs = hn::BitCast(InputBytes(), hn::Load(floats, in));
        HWY_UNROLL(16)
        for (int c = 0; c < Channels; ++c) {
          const auto quad = hn::Set(Sums(), load<std::int32_t>(&tile.codes[c][group * Group + i]));
          sums[c] = hn::SumOfMulQuadAccumulate(Sums(), hn::BitCast(CodeBytes(), quad), inputs, sums[c]);
        }
      }
      HWY_UNROLL(16)
      for (int c = 0; c < Channels; ++c) {
        const auto scale = hn::Set(floats, tile.groups[c][area(2, group)]);
        const auto offset = hn::Set(floats, tile.groups[c][area(2, group) + 1]);
        const auto x_scale = hn::Load(floats, in);
        const auto x_sum = hn::Load(floats, in + kLanes);
        totals[c] = hn::MulAdd(hn::ConvertTo(floats, sums[c]) * x_scale, scale, totals[c]);
        totals[c] = hn::MulAdd(x_sum, offset, totals[c]);
      }
    }
  }
  HWY_UNROLL(16)
  for (int c = 0; c < Channels; ++c) hn::Store(totals[c], floats, out + area(c, kLanes));
}

/// Computes the outputs from `output` on, `Channels` at a time. Micro-kernels of 8, 4 and 1 take the remainder.
template <int Group, int Channels = kInt8TileChannels>
void int8_gemm(const GemmWeights& weights, const Panels& in, const Panels& out, int output) {
  thread_local std::vector<CodeTile> tiles;
  tiles.resize(weights.inputs / kInt8TileInputs);
  for (; output + Channels <= weights.outputs; output += Channels) {
    for (int c = 0; c < Channels; ++c) fill_channel<Group>(weights, output + c, c, tiles);
    for (int panel = 0; panel < in.count; ++panel)
      int8_micro_kernel<Group, Channels>(tiles, in.panel(panel), out.from_channel(output).panel(panel));
  }
  if constexpr (Channels > 1) {
    constexpr int kNarrower = Channels > 4 ? Channels - 4 : 1;
    int8_gemm<Group, kNarrower>(weights, in, out, output);
  }
}

}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
