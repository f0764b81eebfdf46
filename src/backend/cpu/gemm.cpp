// The one matrix product of the CPU backend. A tile of weights (96 x 256) is decoded to float32 once and stays in L2; a
// panel's 256 channels stay in L1; the micro-kernel broadcasts weights over 12 accumulators, and so is bound by fused
// multiply-adds. Another weight encoding needs only another `decode`.
#include "backend/cpu/gemm.h"

#include <algorithm>

#include "backend/cpu/simd_targets.h"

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

HWY_INLINE void decode(const Bf16* in, int count, float* out) {
  const Floats floats;
  const hn::Rebind<hwy::bfloat16_t, Floats> halves;
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto packed = hn::LoadU(halves, reinterpret_cast<const hwy::bfloat16_t*>(in + i));
    hn::StoreU(hn::PromoteTo(floats, packed), floats, out + i);
  }
  for (; i < count; ++i) out[i] = to_float(in[i]);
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
          decode(factor.data + area(input + line, factor.stride) + output, outputs,
                 &tile[area(line, Layout::kInputStride)]);
        } else {
          decode(factor.data + area(output + line, factor.stride) + input, inputs,
                 &tile[area(line, Layout::kOutputStride)]);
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
