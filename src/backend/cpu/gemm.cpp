// The CPU backend's matrix product in floats. A tile of weights (96 x 256) is decoded to float32 once and stays in L2;
// a panel's 256 channels stay in L1; the micro-kernel broadcasts weights over 12 accumulators, and so is bound by fused
// multiply-adds. Where the processor is quicker at pairs of bf16, tile and panel hold those, and all else stays the
// same.
#include "backend/cpu/gemm.h"

#include <algorithm>
#include <span>

#include "backend/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

#include "backend/cpu/byte_gemm_inl.h"
#include "backend/cpu/decode_inl.h"

HWY_BEFORE_NAMESPACE();
namespace fresco::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectors = kPanelRows / kLanes;
constexpr int kMicroChannels = std::max(1, 12 / kVectors);

/// A tile keeps the orientation of its factor.
template <bool Transposed>
struct Tile {
  static constexpr int kInputsPerWord = 1;
  static constexpr int kOutputStride = Transposed ? 1 : kTileInputs + kPanelRows;  // padded against cache aliasing
  static constexpr int kInputStride = Transposed ? kTileChannels : 1;

  static HWY_INLINE void fill(const Factor& factor, int output, int outputs, int input, int inputs, float* tile) {
    for (int line = 0; line < (Transposed ? inputs : outputs); ++line) {
      if constexpr (Transposed) {
        decode(factor, input + line, output, outputs, tile + area(line, kInputStride));
      } else {
        decode(factor, output + line, input, inputs, tile + area(line, kOutputStride));
      }
    }
  }

  static HWY_INLINE const float* words_of(const float* panel, int /*inputs*/, float* /*room*/) { return panel; }

  static HWY_INLINE hn::Vec<Floats> add_product(hn::Vec<Floats> a, hn::Vec<Floats> b, hn::Vec<Floats> sum) {
    return hn::MulAdd(a, b, sum);
  }
};

#if HWY_TARGET == HWY_AVX3_ZEN4
template <bool Transposed>
struct PairedTile {
  static constexpr int kInputsPerWord = 2;
  static constexpr int kOutputStride = Transposed ? 1 : kTileInputs / 2 + kPanelRows;
  static constexpr int kInputStride = Tile<Transposed>::kInputStride;

  static HWY_INLINE void fill(const Factor& factor, int output, int outputs, int input, int inputs, float* tile) {
    for (int line = 0; line < (Transposed ? inputs / 2 : outputs); ++line) {
      if constexpr (Transposed) {
        pair_rows(factor, input + 2 * line, output, outputs, tile + area(line, kInputStride));
      } else {
        decode_pairs(factor, output + line, input, inputs, tile + area(line, kOutputStride));
      }
    }
  }

  static HWY_INLINE const float* words_of(const float* panel, int inputs, float* room) {
    for (int word = 0; word < inputs / 2; ++word, panel += area(2, kPanelRows)) {
      store_pairs(rounded(hn::Load(Floats(), panel)), rounded(hn::Load(Floats(), panel + kPanelRows)),
                  room + area(word, kPanelRows));
    }
    return room;
  }

  static HWY_INLINE hn::Vec<Floats> add_product(hn::Vec<Floats> a, hn::Vec<Floats> b, hn::Vec<Floats> sum) {
    auto unused = hn::Zero(Floats());
    return hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(Halves(), a), hn::BitCast(Halves(), b), sum, unused);
  }
};
static_assert(HWY_NATIVE_DOT_BF16, "without the instruction, half of each product would go to `unused`");
#endif

template <class Layout, int Channels>
HWY_INLINE void multiply_micro(const float* HWY_RESTRICT weights, const float* HWY_RESTRICT in, int inputs,
                               bool accumulate, float* HWY_RESTRICT out) {
  const Floats floats;
  hn::Vec<Floats> sums[Channels * kVectors];  // NOLINT(*-avoid-c-arrays): std::array drops vector attributes
  HWY_UNROLL(16)
  for (int s = 0; s < Channels * kVectors; ++s) {
    sums[s] = accumulate ? hn::Load(floats, out + area(s, kLanes)) : hn::Zero(floats);
  }
  HWY_UNROLL(4)
  for (int i = 0; i < inputs; ++i, in += kPanelRows, weights += Layout::kInputStride) {
    HWY_UNROLL(16)
    for (int channel = 0; channel < Channels; ++channel) {
      const auto weight = hn::Set(floats, weights[area(channel, Layout::kOutputStride)]);
      HWY_UNROLL(16)
      for (int v = 0; v < kVectors; ++v) {
        auto& sum = sums[channel * kVectors + v];
        sum = Layout::add_product(weight, hn::Load(floats, in + area(v, kLanes)), sum);
      }
    }
  }
  HWY_UNROLL(16)
  for (int s = 0; s < Channels * kVectors; ++s) hn::Store(sums[s], floats, out + area(s, kLanes));
}

/// Takes groups of `Channels` outputs while they last, and leaves the rest to narrower kernels.
template <class Layout, int Channels>
HWY_NOINLINE void multiply_panel(const float* weights, int outputs, const float* in, int inputs, bool accumulate,
                                 float* out) {
  for (; outputs >= Channels; outputs -= Channels) {
    multiply_micro<Layout, Channels>(weights, in, inputs, accumulate, out);
    weights += area(Channels, Layout::kOutputStride);
    out += area(Channels, kPanelRows);
  }
  if constexpr (Channels > 1) {
    multiply_panel<Layout, (Channels > 4 ? 4 : Channels / 2)>(weights, outputs, in, inputs, accumulate, out);
  }
}

/// A tile reads a little of many rows, which the hardware does not foresee. Tiles are mostly taken in order, so this
/// asks for a share of the one that follows in memory.
HWY_INLINE void prefetch_next(const Factor& factor, int share, int shares) {
  constexpr std::size_t kLineBytes = 64;
  const std::size_t lines = area(factor.outputs, factor.encoding.row_bytes(factor.columns)) / kLineBytes;
  const auto next = reinterpret_cast<std::uintptr_t>(stored_row(factor, factor.outputs));
  for (std::size_t line = lines * share / shares; line < lines * (share + 1) / shares; ++line) {
    // NOLINTNEXTLINE(*-int-to-ptr): may be past the end
    __builtin_prefetch(reinterpret_cast<const void*>(next + line * kLineBytes), 0, 2);
  }
}

template <class Layout>
void multiply_tiles(const Factor& factor, const Panels& in, const Panels& out) {
  alignas(64) std::array<float, area(kTileChannels, kTileInputs + kPanelRows)> tile;
  alignas(64) std::array<float, area(kTileInputs / 2, kPanelRows)> room;
  for (int input = 0; input < factor.inputs; input += kTileInputs) {
    const int inputs = std::min(kTileInputs, factor.inputs - input);
    for (int output = 0; output < factor.outputs; output += kTileChannels) {
      const int outputs = std::min(kTileChannels, factor.outputs - output);
      Layout::fill(factor, output, outputs, input, inputs, tile.data());
      for (int panel = 0; panel < in.count; ++panel) {
        if (factor.may_round && !factor.transposed)
          prefetch_next(factor, input / kTileInputs * in.count + panel,
                        ceil_div(factor.inputs, kTileInputs) * in.count);
        const float* words = Layout::words_of(in.from_channel(input).panel(panel), inputs, room.data());
        multiply_panel<Layout, kMicroChannels>(tile.data(), outputs, words, inputs / Layout::kInputsPerWord,
                                               factor.accumulate || input > 0, out.from_channel(output).panel(panel));
      }
    }
  }
}

// Intel's cores have the instruction too, but by their published throughput it is no quicker than two in float32.
bool prefers_pairs_here() {
#if HWY_TARGET == HWY_AVX3_ZEN4
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

bool has_byte_products_here() { return HWY_TARGET <= HWY_AVX3_DL; }

void round_here([[maybe_unused]] float* panel, [[maybe_unused]] int channels, [[maybe_unused]] int group) {
#if HWY_TARGET <= HWY_AVX3_DL
  round_panel(panel, channels, group);
#endif
}

auto kernel_for(const Factor& factor) {
#if HWY_TARGET == HWY_AVX3_ZEN4
  if (factor.may_round && factor.inputs % 2 == 0 && prefers_pairs_here()) {
    return factor.transposed ? multiply_tiles<PairedTile<true>> : multiply_tiles<PairedTile<false>>;
  }
#endif
  return factor.transposed ? multiply_tiles<Tile<true>> : multiply_tiles<Tile<false>>;
}

// Without their row's scale, FP8 and NVFP4 values are exact in bf16.
void multiply_here(const Factor& factor, const Panels& in, const Panels& out) {
#if HWY_TARGET <= HWY_AVX3_DL
  if (in.in_bytes) {
    const int group = factor.encoding.group;
    (group == 16 ? multiply_bytes<16> : group == 32 ? multiply_bytes<32> : multiply_bytes<64>)(factor, in, out, 0);
    return;
  }
#endif
  kernel_for(factor)(factor, in, out);
  for (int output = 0; output < factor.outputs && factor.encoding.has_row_scale(); ++output) {
    const float scale = row_scale(factor, output);
    for (int panel = 0; panel < out.count; ++panel) {
      for (float& sum : std::span(out.from_channel(output).panel(panel), kPanelRows)) sum *= scale;
    }
  }
}

}  // namespace
}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fresco::cpu {

HWY_EXPORT(multiply_here);
HWY_EXPORT(prefers_pairs_here);
HWY_EXPORT(has_byte_products_here);
HWY_EXPORT(round_here);

bool rounds_factors() { return HWY_DYNAMIC_DISPATCH(prefers_pairs_here)(); }

bool takes_bytes(Encoding encoding, int inputs) {
  return encoding.kind == Encoding::Kind::affine && encoding.bits <= 4 && inputs % kByteInputs == 0 &&
         HWY_DYNAMIC_DISPATCH(has_byte_products_here)();
}

Panels round_to_bytes(const Panels& in, int inputs, Encoding encoding) {
  if (!takes_bytes(encoding, inputs)) return in;
  for (int panel = 0; panel < in.count; ++panel)
    HWY_DYNAMIC_DISPATCH(round_here)(in.panel(panel), inputs, encoding.group);
  return {in.data, in.count, in.stride, true};
}

void multiply(const Factor& factor, const Panels& in, const Panels& out) {
  HWY_DYNAMIC_DISPATCH(multiply_here)(factor, in, out);
}

}  // namespace fresco::cpu
#endif
