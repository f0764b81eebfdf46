#include "backend/cpu/panel_math.h"

#include <limits>
#include <numbers>

#include "backend/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/panel_math.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace fresco::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanelRows>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector all(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* values) { return hn::LoadU(kFloats, values); }
HWY_INLINE void store(Vector values, float* out) { hn::StoreU(values, kFloats, out); }

/// `exp` of an exponent that is at most 0, which makes it twice as fast as the library's. A result that is too small to
/// matter becomes 0, because denormals would slow down the next GEMM a hundredfold.
HWY_INLINE Vector fast_exp(Vector exponent) {
  constexpr float kLeastExponent = -50;
  constexpr int kFractionBits = std::numeric_limits<float>::digits - 1;
  // Adding 1.5 * 2^23 rounds a float to an integer, and leaves that integer in the low bits.
  constexpr float kRounder = 0x1.8p23F;

  // exp(x) = 2^power * exp(rest), where `power` is an integer and |rest| <= ln(2) / 2.
  const Vector least = all(kLeastExponent);
  const Vector x = hn::Max(exponent, least);
  const Vector rounded = hn::MulAdd(x, all(std::numbers::log2e_v<float>), all(kRounder));
  const Vector power = hn::Sub(rounded, all(kRounder));
  const Vector rest = hn::NegMulAdd(power, all(std::numbers::ln2_v<float>), x);

  // The Taylor series of exp(rest) up to the sixth power, by Horner's rule.
  Vector series = all(1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, all(term));
  }

  // Adding `power` to the exponent's bits multiplies by 2^power.
  constexpr hn::RebindToSigned<Floats> kBits;
  const auto bits = hn::Add(hn::BitCast(kBits, series), hn::ShiftLeft<kFractionBits>(hn::BitCast(kBits, rounded)));
  return hn::IfThenZeroElse(hn::Lt(exponent, least), hn::BitCast(kFloats, bits));
}

/// It is faster than the library's `tanh`, because near 0 it keeps only its absolute error small, not the relative one.
HWY_INLINE Vector fast_tanh(Vector x) {
  const Vector decay = fast_exp(hn::Mul(hn::Abs(x), all(-2)));
  return hn::CopySignToAbs(hn::Div(hn::Sub(all(1), decay), hn::Add(all(1), decay)), x);
}

// gelu_tanh(x) = x / 2 * (1 + tanh(sqrt(2 / π) * (x + 0.044715 x³)))
void apply_gate_simd(float* gate, const float* up, int channels) {
  constexpr float kLinear = 0.7978845608F;  // sqrt(2 / π)
  constexpr float kCubic = 0.0356774081F;   // 0.044715 times that
  for (std::size_t i = 0; i < area(channels, kPanelRows); i += kLanes) {
    const Vector x = load(gate + i);
    const Vector inner = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), all(kCubic), all(kLinear)));
    const Vector half = hn::Mul(x, all(0.5F));
    const Vector gelu = hn::MulAdd(half, hn::Tanh(kFloats, inner), half);
    store(hn::Mul(gelu, load(up + i)), gate + i);
  }
}

bool apply_softcap_simd(const float* logits, float* capped, int channels, float cap) {
  auto all_finite = hn::FirstN(kFloats, kLanes);
  for (std::size_t i = 0; i < area(channels, kPanelRows); i += kLanes) {
    const Vector x = load(logits + i);
    const auto finite = hn::IsFinite(x);
    all_finite = hn::And(all_finite, finite);
    const Vector value = hn::Mul(all(cap), fast_tanh(hn::Mul(x, all(1 / cap))));
    store(hn::IfThenElse(finite, value, hn::NaN(kFloats)), capped + i);
  }
  return hn::AllTrue(kFloats, all_finite);
}

Peaks find_peaks_simd(const float* values, int channels) {
  Peaks peaks{};
  for (int lane = 0; lane < kPanelRows; lane += kLanes) {
    Vector best = load(values + lane);
    Vector best_channel = all(0);
    for (int channel = 1; channel < channels; ++channel) {
      const Vector value = load(values + area(channel, kPanelRows) + lane);
      const auto better = hn::Gt(value, best);
      best = hn::IfThenElse(better, value, best);
      best_channel = hn::IfThenElse(better, all(static_cast<float>(channel)), best_channel);
    }
    store(best, &peaks.value[lane]);
    store(best_channel, &peaks.channel[lane]);
  }
  return peaks;
}

PerLane<SoftmaxSums> sum_softmax_simd(const float* logits, int channels, const Exponents& exponents) {
  PerLane<float> masses{};
  PerLane<float> moments{};
  PerLane<float> draw_masses{};
  for (int lane = 0; lane < kPanelRows; lane += kLanes) {
    Vector mass = all(0);
    Vector moment = all(0);
    Vector draw_mass = all(0);
    for (int channel = 0; channel < channels; ++channel) {
      const Vector gap = hn::Sub(load(logits + area(channel, kPanelRows) + lane), load(&exponents.top[lane]));
      const Vector exponent = hn::Mul(gap, load(&exponents.sharpness[lane]));
      const Vector weight = fast_exp(exponent);
      mass = hn::Add(mass, weight);
      moment = hn::MulAdd(weight, exponent, moment);
      draw_mass = hn::Add(draw_mass, fast_exp(hn::Mul(gap, load(&exponents.draw_sharpness[lane]))));
    }
    store(mass, &masses[lane]);
    store(moment, &moments[lane]);
    store(draw_mass, &draw_masses[lane]);
  }
  PerLane<SoftmaxSums> sums;
  for (int lane = 0; lane < kPanelRows; ++lane) sums[lane] = {masses[lane], moments[lane], draw_masses[lane]};
  return sums;
}

void exponentiate_simd(float* logits, int channels, const Exponents& exponents) {
  for (std::size_t i = 0; i < area(channels, kPanelRows); i += kLanes) {
    const Vector gap = hn::Sub(load(logits + i), load(&exponents.top[i % kPanelRows]));
    store(fast_exp(hn::Mul(gap, load(&exponents.sharpness[i % kPanelRows]))), logits + i);
  }
}

float sum_weights_simd(const float* logits, int channels, float top, float sharpness) {
  Vector mass = all(0);
  for (std::size_t i = 0; i < area(channels, kPanelRows); i += kLanes) {
    const Vector gap = hn::Sub(load(logits + i), all(top));
    mass = hn::Add(mass, fast_exp(hn::Mul(gap, all(sharpness))));
  }
  return hn::ReduceSum(kFloats, mass);
}

int find_channel_above_simd(const float* values, int channels, float floor) {
  int i = 0;
  while (i < channels * kPanelRows && hn::AllFalse(kFloats, hn::Gt(load(values + i), all(floor)))) i += kLanes;
  return i / kPanelRows;
}

void continue_softmax_simd(OnlineSoftmax& state, float* scores, int keys, float* sums, int channels) {
  for (int lane = 0; lane < kPanelRows; lane += kLanes) {
    const Vector old_top = load(&state.top[lane]);
    Vector top = old_top;
    for (int key = 0; key < keys; ++key) top = hn::Max(top, load(scores + area(key, kPanelRows) + lane));
    const Vector rescale = fast_exp(hn::Sub(old_top, top));
    Vector mass = hn::Mul(load(&state.mass[lane]), rescale);
    for (int key = 0; key < keys; ++key) {
      float* score = scores + area(key, kPanelRows) + lane;
      const Vector weight = fast_exp(hn::Sub(load(score), top));
      mass = hn::Add(mass, weight);
      store(weight, score);
    }
    for (int channel = 0; channel < channels; ++channel) {
      float* sum = sums + area(channel, kPanelRows) + lane;
      store(hn::Mul(load(sum), rescale), sum);
    }
    store(top, &state.top[lane]);
    store(mass, &state.mass[lane]);
  }
}

float sum_floats_simd(const float* values, std::size_t count) {
  Vector sum = all(0);
  for (const float* end = values + count; values != end; values += area(4, kLanes)) {
    const Vector first = hn::Add(load(values), load(values + kLanes));
    const Vector second = hn::Add(load(values + area(2, kLanes)), load(values + area(3, kLanes)));
    sum = hn::Add(sum, hn::Add(first, second));
  }
  return hn::ReduceSum(kFloats, sum);
}

}  // namespace
}  // namespace fresco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fresco::cpu {

HWY_EXPORT(apply_gate_simd);
HWY_EXPORT(apply_softcap_simd);
HWY_EXPORT(find_peaks_simd);
HWY_EXPORT(sum_softmax_simd);
HWY_EXPORT(exponentiate_simd);
HWY_EXPORT(sum_weights_simd);
HWY_EXPORT(find_channel_above_simd);
HWY_EXPORT(continue_softmax_simd);
HWY_EXPORT(sum_floats_simd);

void apply_gate(float* gate, const float* up, int channels) {
  HWY_DYNAMIC_DISPATCH(apply_gate_simd)(gate, up, channels);
}

bool apply_softcap(const float* logits, float* capped, int channels, float cap) {
  return HWY_DYNAMIC_DISPATCH(apply_softcap_simd)(logits, capped, channels, cap);
}

Peaks find_peaks(const float* values, int channels) { return HWY_DYNAMIC_DISPATCH(find_peaks_simd)(values, channels); }

PerLane<SoftmaxSums> sum_softmax(const float* logits, int channels, const Exponents& exponents) {
  return HWY_DYNAMIC_DISPATCH(sum_softmax_simd)(logits, channels, exponents);
}

void exponentiate(float* logits, int channels, const Exponents& exponents) {
  HWY_DYNAMIC_DISPATCH(exponentiate_simd)(logits, channels, exponents);
}

float sum_weights(const float* logits, int channels, float top, float sharpness) {
  return HWY_DYNAMIC_DISPATCH(sum_weights_simd)(logits, channels, top, sharpness);
}

int find_channel_above(const float* values, int channels, float floor) {
  return HWY_DYNAMIC_DISPATCH(find_channel_above_simd)(values, channels, floor);
}

void continue_softmax(OnlineSoftmax& state, float* scores, int keys, float* sums, int channels) {
  HWY_DYNAMIC_DISPATCH(continue_softmax_simd)(state, scores, keys, sums, channels);
}

float sum_floats(const float* values, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_floats_simd)(values, count);
}

}  // namespace fresco::cpu
#endif
