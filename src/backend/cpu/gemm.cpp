// The CPU's floating-point GEMM. Its tiles, from the outside in:
//
//   weight tile    96 outputs x 256 inputs    decoded to float32 once, and kept in L2 for all panels
//   panel          16 rows    x 256 inputs    kept in L1
//   micro-kernel   16 rows    x 12 outputs    12 accumulators in registers; fewer outputs with vectors under 16 floats
//
// The micro-kernel broadcasts one weight at a time over a panel's rows, and is bound by fused multiply-adds. On a
// processor whose bf16 dot product is faster, tile and panel hold pairs of bf16 in place of floats, and the loops are
// the same. The epilogue applies FP8's and NVFP4's row scales.
//
// int8_gemm_inl.h and neon_int8_gemm.cpp have the GEMMs for int8 activations.
#include "backend/cpu/gemm.h"

#include <algorithm>
#include <span>

#include "backend/cpu/neon_int8_gemm.h"
#include "backend/cpu/simd_targets.h"
#include "base/os.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

#include "backend/cpu/decode_inl.h"
#include "backend/cpu/int8_gemm_inl.h"
#include "backend/cpu/int8_panel_inl.h"

HWY_BEFORE_NAMESPACE();
namespace fresco::cpu::HWY_NAMESPACE {
namespace {

/// The SIMD vectors that hold one channel of a panel.
constexpr int kVectors = kPanelRows / kLanes;
/// Of AVX2's 16 registers, this leaves four for the operands.
constexpr int kAccumulators = 12;
constexpr int kMicroChannels = std::max(1, kAccumulators / kVectors);

/// The layout of a weight tile of floats. It is transposed if the weights are.
template <bool Transposed>
struct Float32Tile {
  static constexpr int kInputsPerWord = 1;
  static constexpr int kOutputStride = Transposed ? 1 : kTileInputs + kPanelRows;  // padded against cache aliasing
  static constexpr int kInputStride = Transposed ? kTileChannels : 1;

  static HWY_INLINE void fill(const GemmWeights& weights, int output, int outputs, int input, int inputs, float* tile) {
    for (int line = 0; line < (Transposed ? inputs : outputs); ++line) {
      if constexpr (Transposed) {
        decode(weights, input + line, output, outputs, tile + area(line, kInputStride));
      } else {
        decode(weights, output + line, input, inputs, tile + area(line, kOutputStride));
      }
    }
  }

  /// The panel as the micro-kernel reads it.
  static HWY_INLINE const float* words_of(const float* panel, int /*inputs*/, float* /*buffer*/) { return panel; }

  static HWY_INLINE hn::Vec<Floats> multiply_add(hn::Vec<Floats> a, hn::Vec<Floats> b, hn::Vec<Floats> sum) {
    return hn::MulAdd(a, b, sum);
  }
};

#if HWY_TARGET == HWY_AVX3_ZEN4
/// The layout of a weight tile in which each 32-bit word holds two neighbouring inputs as bf16.
template <bool Transposed>
struct Bf16Tile {
  static constexpr int kInputsPerWord = 2;
  static constexpr int kOutputStride = Transposed ? 1 : kTileInputs / 2 + kPanelRows;
  static constexpr int kInputStride = Float32Tile<Transposed>::kInputStride;

  static HWY_INLINE void fill(const GemmWeights& weights, int output, int outputs, int input, int inputs, float* tile) {
    for (int line = 0; line < (Transposed ? inputs / 2 : outputs); ++line) {
      if constexpr (Transposed) {
        pair_rows(weights, input + 2 * line, output, outputs, tile + area(line, kInputStride));
      } else {
        decode_pairs(weights, output + line, input, inputs, tile + area(line, kOutputStride));
      }
    }
  }

  static HWY_INLINE const float* words_of(const float* panel, int inputs, float* buffer) {
    for (int word = 0; word < inputs / 2; ++word, panel += area(2, kPanelRows)) {
      store_pairs(rounded(hn::Load(Floats(), panel)), rounded(hn::Load(Floats(), panel + kPanelRows)),
                  buffer + area(word, kPanelRows));
    }
    return buffer;
  }

  static HWY_INLINE hn::Vec<Floats> multiply_add(hn::Vec<Floats> a, hn::Vec<Floats> b, hn::Vec<Floats> sum) {
    auto unused = hn::Zero(Floats());
    return hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(Halves(), a), hn::BitCast(Halves(), b), sum, unused);
  }
};
static_assert(HWY_NATIVE_DOT_BF16, "without the instruction, half of each dot product would go to `unused`");
#endif

template <class Layout, int Channels>
HWY_INLINE void micro_kernel(const float* HWY_RESTRICT weights, const float* HWY_RESTRICT in, int inputs,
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
        sum = Layout::multiply_add(weight, hn::Load(floats, in + area(v, kLanes)), sum);
      }
    }
  }
  HWY_UNROLL(16)
  for (int s = 0; s < Channels * kVectors; ++s) hn::Store(sums[s], floats, out + area(s, kLanes));
}

/// Multiplies one panel by a weight tile, `Channels` outputs at a time. Narrower micro-kernels take the remainder.
template <class Layout, int Channels>
HWY_NOINLINE void gemm_panel(const float* weights, int outputs, const float* in, int inputs, bool accumulate,
                             float* out) {
  for (; outputs >= Channels; outputs -= Channels) {
    micro_kernel<Layout, Channels>(weights, in, inputs, accumulate, out);
    weights += area(Channels, Layout::kOutputStride);
    out += area(Channels, kPanelRows);
  }
  if constexpr (Channels > 1) {
    gemm_panel<Layout, (Channels > 4 ? 4 : Channels / 2)>(weights, outputs, in, inputs, accumulate, out);
  }
}

/// A tile reads a short piece of many rows, which defeats the hardware prefetcher. A thread's next call usually has the
/// rows that follow `weights` in memory, so this prefetches part `share` of `shares` of those rows.
HWY_INLINE void prefetch_next(const GemmWeights& weights, int share, int shares) {
  constexpr int kForReading = 0;
  constexpr int kIntoL2 = 2;
  const std::size_t lines = area(weights.outputs, weights.encoding.row_bytes(weights.columns)) / kCacheLineBytes;
  const auto next = reinterpret_cast<std::uintptr_t>(stored_row(weights, weights.outputs));
  for (std::size_t line = lines * share / shares; line < lines * (share + 1) / shares; ++line) {
    // NOLINTNEXTLINE(*-int-to-ptr): may be past the end
    __builtin_prefetch(reinterpret_cast<const void*>(next + line * kCacheLineBytes), kForReading, kIntoL2);
  }
}

template <class Layout>
void tiled_gemm(const GemmWeights& weights, const Panels& in, const Panels& out) {
  alignas(kCacheLineBytes) std::array<float, area(kTileChannels, kTileInputs + kPanelRows)> tile;
  alignas(kCacheLineBytes) std::array<float, area(kTileInputs / 2, kPanelRows)> buffer;  // for a panel as bf16
  const int prefetch_shares = ceil_div(weights.inputs, kTileInputs) * in.count;
  for (int input = 0; input < weights.inputs; input += kTileInputs) {
    const int inputs = std::min(kTileInputs, weights.inputs - input);
    for (int output = 0; output < weights.outputs; output += kTileChannels) {
      const int outputs = std::min(kTileChannels, weights.outputs - output);
      Layout::fill(weights, output, outputs, input, inputs, tile.data());
      for (int panel = 0; panel < in.count; ++panel) {
        // Attention's keys and values do not allow bf16, and are not followed in memory by the next ones.
        if (weights.allows_bf16 && !weights.transposed) {
          prefetch_next(weights, input / kTileInputs * in.count + panel, prefetch_shares);
        }
        const float* words = Layout::words_of(in.from_channel(input).panel(panel), inputs, buffer.data());
        gemm_panel<Layout, kMicroChannels>(tile.data(), outputs, words, inputs / Layout::kInputsPerWord,
                                           weights.accumulate || input > 0, out.from_channel(output).panel(panel));
      }
    }
  }
}

// Intel's cores have the bf16 dot product too, but by their published throughput it is no faster than two float32 FMAs.
bool prefers_bf16_simd() {
#if HWY_TARGET == HWY_AVX3_ZEN4
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

bool has_int8_dot_products_simd() { return HWY_TARGET <= HWY_AVX3_DL || os::has_neon_dot_products(); }

void quantise_panel_simd(float* panel, int channels, int group) {
  for (int row = 0; row < kPanelRows; row += kLanes) quantise_rows(panel + row, channels, group);
}

auto kernel_for(const GemmWeights& weights) {
#if HWY_TARGET == HWY_AVX3_ZEN4
  if (weights.allows_bf16 && weights.inputs % 2 == 0 && prefers_bf16_simd()) {
    return weights.transposed ? tiled_gemm<Bf16Tile<true>> : tiled_gemm<Bf16Tile<false>>;
  }
#endif
  return weights.transposed ? tiled_gemm<Float32Tile<true>> : tiled_gemm<Float32Tile<false>>;
}

// The row scales wait for the epilogue, because without them FP8 and NVFP4 values are exact in bf16.
void apply_row_scales(const GemmWeights& weights, const Panels& out) {
  for (int output = 0; output < weights.outputs; ++output) {
    const float scale = row_scale(weights, output);
    for (int panel = 0; panel < out.count; ++panel) {
      for (float& sum : std::span(out.from_channel(output).panel(panel), kPanelRows)) sum *= scale;
    }
  }
}

void gemm_simd(const GemmWeights& weights, const Panels& in, const Panels& out) {
#if HWY_TARGET <= HWY_AVX3_DL
  if (in.is_int8) {
    const int group = weights.encoding.group;
    if (group == 16) {
      int8_gemm<16>(weights, in, out, 0);
    } else if (group == 32) {
      int8_gemm<32>(weights, in, out, 0);
    } else {
      HWY_ASSERT(group == 64);
      int8_gemm<64>(weights, in, out, 0);
    }
    return;
  }
#elif HWY_ARCH_ARM_A64
  if (in.is_int8) return neon_int8_gemm(weights, in, out);
#endif
  const auto kernel = kernel_for(weights);
  kernel(weights, in, out);
  if (weights.encoding.has_row_scale()) apply_row_scales(weights, out);
}

}  // namespace
}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fresco::cpu {

HWY_EXPORT(gemm_simd);
HWY_EXPORT(prefers_bf16_simd);
HWY_EXPORT(has_int8_dot_products_simd);
HWY_EXPORT(quantise_panel_simd);

bool has_bf16_gemm() { return HWY_DYNAMIC_DISPATCH(prefers_bf16_simd)(); }

bool has_int8_gemm(Encoding encoding, int inputs) {
  return encoding.kind == Encoding::Kind::affine && encoding.bits <= 4 && inputs % kInt8TileInputs == 0 &&
         HWY_DYNAMIC_DISPATCH(has_int8_dot_products_simd)();
}

Panels quantise_to_int8(const Panels& in, int inputs, Encoding encoding) {
  if (!has_int8_gemm(encoding, inputs)) return in;
  for (int panel = 0; panel < in.count; ++panel)
    HWY_DYNAMIC_DISPATCH(quantise_panel_simd)(in.panel(panel), inputs, encoding.group);
  return {.data = in.data, .count = in.count, .stride = in.stride, .is_int8 = true};
}

void gemm(const GemmWeights& weights, const Panels& in, const Panels& out) {
  HWY_DYNAMIC_DISPATCH(gemm_simd)(weights, in, out);
}

}  // namespace fresco::cpu
#endif
