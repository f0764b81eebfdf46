#include "backend/cpu/panel_math.h"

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

/// `exp` of an exponent that is at most 0. What is too small to matter becomes 0: denormals would slow down the product
/// that follows a hundredfold. The narrow range makes it twice as quick as the library's.
HWY_INLINE Vector weight_of(Vector exponent) {
  const Vector least = all(-50);
  const Vector x = hn::Max(exponent, least);
  // A sum with 1.5 * 2^23 is rounded to a whole power of two, which its lowest bits then count.
  const Vector counted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), all(0x1.8p23F));
  const Vector power = hn::Sub(counted, all(0x1.8p23F));
  const Vector rest = hn::NegMulAdd(power, all(std::numbers::ln2_v<float>), x);
  Vector series = all(1.0F / 720);
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, rest, all(term));
  constexpr hn::RebindToSigned<Floats> kBits;
  const auto bits = hn::Add(hn::BitCast(kBits, series), hn::ShiftLeft<23>(hn::BitCast(kBits, counted)));
  return hn::IfThenZeroElse(hn::Lt(exponent, least), hn::BitCast(kFloats, bits));
}

/// Quicker than the library's, whose error is relative even near 0.
HWY_INLINE Vector tanh_of(Vector x) {
  const Vector fall = weight_of(hn::Mul(hn::Abs(x), all(-2)));
  return hn::CopySignToAbs(hn::Div(hn::Sub(all(1), fall), hn::Add(all(1), fall)), x);
}

void apply_gate_here(float* gate, const float* up, int channels) {
  for (std::size_t i = 0; i < area(channels, kPanelRows); i += kLanes) {
    const Vector x = load(gate + i);
    const Vector inner = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), all(0.0356774081F), all(0.7978845608F)));
    const Vector half = hn::Mul(x, all(0.5F));
    store(hn::Mul(hn::MulAdd(half, hn::Tanh(kFloats, inner), half), load(up + i)), gate + i);
  }
}

bool apply_softcap_here(const float* logits, float* capped, int channels, float cap) {
  auto all_finite = hn::SetMask(kFloats, true);
  for (std::size_t i = 0; i < area(channels, kPanelRows); i += kLanes) {
    const Vector x = load(logits + i);
    const auto finite = hn::IsFinite(x);
    all_finite = hn::And(all_finite, finite);
    store(hn::IfThenElse(finite, hn::Mul(all(cap), tanh_of(hn::Mul(x, all(1 / cap)))), hn::NaN(kFloats)), capped + i);
  }
  return hn::AllTrue(kFloats, all_finite);
}

Peaks find_peaks_here(const float* values, int channels) {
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

PerLane<SoftmaxSums> sum_softmax_here(const float* logits, int channels, const Exponents& exponents) {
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
      const Vector weight = weight_of(exponent);
      mass = hn::Add(mass, weight);
      moment = hn::MulAdd(weight, exponent, moment);
      draw_mass = hn::Add(draw_mass, weight_of(hn::Mul(gap, load(&exponents.draw_sharpness[lane]))));
    }
    store(mass, &masses[lane]);
    store(moment, &moments[lane]);
    store(draw_mass, &draw_masses[lane]);
  }
  PerLane<SoftmaxSums> sums;
  for (int lane = 0; lane < kPanelRows; ++lane) sums[lane] = {masses[lane], moments[lane], draw_masses[lane]};
  return sums;
}

void exponentiate_here(float* logits, int channels, const Exponents& exponents) {
  for (std::size_t i = 0; i < area(channels, kPanelRows); i += kLanes) {
    const Vector gap = hn::Sub(load(logits + i), load(&exponents.top[i % kPanelRows]));
    store(weight_of(hn::Mul(gap, load(&exponents.sharpness[i % kPanelRows]))), logits + i);
  }
}

float sum_weights_here(const float* logits, int channels, float top, float sharpness) {
  Vector mass = all(0);
  for (std::size_t i = 0; i < area(channels, kPanelRows); i += kLanes)
    mass = hn::Add(mass, weight_of(hn::Mul(hn::Sub(load(logits + i), all(top)), all(sharpness))));
  return hn::ReduceSum(kFloats, mass);
}

int find_channel_above_here(const float* values, int channels, float floor) {
  int i = 0;
  while (i < channels * kPanelRows && hn::AllFalse(kFloats, hn::Gt(load(values + i), all(floor)))) i += kLanes;
  return i / kPanelRows;
}

void continue_softmax_here(RunningSoftmax& state, float* scores, int keys, float* sums, int channels) {
  for (int lane = 0; lane < kPanelRows; lane += kLanes) {
    const Vector old_top = load(&state.top[lane]);
    Vector top = old_top;
    for (int key = 0; key < keys; ++key) top = hn::Max(top, load(scores + area(key, kPanelRows) + lane));
    const Vector rescale = weight_of(hn::Sub(old_top, top));
    Vector mass = hn::Mul(load(&state.mass[lane]), rescale);
    for (int key = 0; key < keys; ++key) {
      float* score = scores + area(key, kPanelRows) + lane;
      const Vector weight = weight_of(hn::Sub(load(score), top));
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

float sum_floats_here(const float* values, std::size_t count) {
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

HWY_EXPORT(apply_gate_here);
HWY_EXPORT(apply_softcap_here);
HWY_EXPORT(find_peaks_here);
HWY_EXPORT(sum_softmax_here);
HWY_EXPORT(exponentiate_here);
HWY_EXPORT(sum_weights_here);
HWY_EXPORT(find_channel_above_here);
HWY_EXPORT(continue_softmax_here);
HWY_EXPORT(sum_floats_here);

void apply_gate(float* gate, const float* up, int channels) {
  HWY_DYNAMIC_DISPATCH(apply_gate_here)(gate, up, channels);
}

bool apply_softcap(const float* logits, float* capped, int channels, float cap) {
  return HWY_DYNAMIC_DISPATCH(apply_softcap_here)(logits, capped, channels, cap);
}

Peaks find_peaks(const float* values, int channels) { return HWY_DYNAMIC_DISPATCH(find_peaks_here)(values, channels); }

PerLane<SoftmaxSums> sum_softmax(const float* logits, int channels, const Exponents& exponents) {
  return HWY_DYNAMIC_DISPATCH(sum_softmax_here)(logits, channels, exponents);
}

void exponentiate(float* logits, int channels, const Exponents& exponents) {
  HWY_DYNAMIC_DISPATCH(exponentiate_here)(logits, channels, exponents);
}

float sum_weights(const float* logits, int channels, float top, float sharpness) {
  return HWY_DYNAMIC_DISPATCH(sum_weights_here)(logits, channels, top, sharpness);
}

int find_channel_above(const float* values, int channels, float floor) {
  return HWY_DYNAMIC_DISPATCH(find_channel_above_here)(values, channels, floor);
}

void continue_softmax(RunningSoftmax& state, float* scores, int keys, float* sums, int channels) {
  HWY_DYNAMIC_DISPATCH(continue_softmax_here)(state, scores, keys, sums, channels);
}

float sum_floats(const float* values, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_floats_here)(values, count);
}

}  // namespace fresco::cpu
#endif
