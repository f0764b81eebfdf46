// The scalar rules of masking, noise and sampling. Host and device compile this one copy.
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/batch.h"
#include "backend/canvas.h"

namespace fresco {

struct KeyRange {
  int begin;
  int end;
};

/// The positions that row `index` of a segment attends to. A `window` of 0 is a global layer. All rows of a canvas see
/// the same cached tokens: the window does not slide along it.
FRESCO_HOST_DEVICE inline KeyRange visible_keys(const Segment& segment, int index, int window) {
  const int anchor = segment.position + (segment.kind == SegmentKind::canvas ? 0 : index);
  const int begin = window > 0 && anchor >= window ? anchor - window + 1 : 0;
  if (segment.kind == SegmentKind::prompt || (segment.sliding_image && window == 0)) return {begin, anchor + 1};
  return {begin < segment.position || segment.sliding_image ? begin : segment.position,
          segment.position + segment.length};
}

/// The id that row `index` of a segment reads.
FRESCO_HOST_DEVICE inline Token input_token(const BatchView& batch, const CanvasSlots& slots, const Segment& segment,
                                            int index) {
  const Token token = batch.rows[segment.first_row + index].token;
  return token == kFromLastStep ? slots.rows(segment.slot)[index].next : token;
}

/// Counter-based, so that a row's luck depends on neither the backend nor the rest of the batch.
FRESCO_HOST_DEVICE inline std::uint64_t random_bits(const Denoising& rule, int row) {
  return scramble(scramble(scramble(rule.seed) + rule.draw) + row);
}

FRESCO_HOST_DEVICE inline Token noise_token(const Denoising& rule, int row, int vocabulary) {
  if (rule.debug_noise) return static_cast<Token>(((row + 1) * 7919LL + rule.draw * 104729LL) % vocabulary);
  return static_cast<Token>((random_bits(rule, row) >> 32U) * vocabulary >> 32U);
}

/// Uniform in [0, 1), and independent of the row's noise.
FRESCO_HOST_DEVICE inline float draw_point(const Denoising& rule, int row) {
  return static_cast<float>(random_bits(rule, row) & 0xFFFFFFU) * 0x1p-24F;
}

/// Below this, a draw is the argmax, and dividing by the temperature could overflow.
inline constexpr float kLeastTemperature = 1e-6F;

FRESCO_HOST_DEVICE inline bool draws(const Denoising& rule) { return rule.temperature >= kLeastTemperature; }

/// Within these, `exp(logit / schedule)` fits a float.
inline constexpr float kLeastPlainSchedule = 0.4F;
inline constexpr float kLargestPlainSoftcap = 30;

/// What turns a logit's distance from the top into the log of its weight in the draw.
FRESCO_HOST_DEVICE inline float draw_sharpness(const Denoising& rule) {
  return 1 / (rule.schedule * (draws(rule) ? rule.temperature : 1));
}

/// One level of an inverse-CDF draw: the index at which the running sum of `weight` passes `target`, which becomes the
/// rest within that index. Whatever the rounding, an index of no weight is not picked.
template <class Sum, class Weight>
FRESCO_HOST_DEVICE int pick(int count, Sum& target, Weight weight) {
  int picked = 0;
  Sum rest = target;
  for (int i = 0; i < count && rest >= 0; ++i) {
    if (const float share = weight(i); share > 0) {
      picked = i;
      target = rest;
      rest -= share;
    }
  }
  return picked;
}

/// Sums over a row's logits, with `z = (logit - top) / schedule`.
struct SoftmaxSums {
  float mass = 0;       ///< Of `exp(z)`.
  float moment = 0;     ///< Of `z exp(z)`.
  float draw_mass = 0;  ///< Of `exp(z / temperature)`.

  FRESCO_HOST_DEVICE SoftmaxSums operator+(const SoftmaxSums& other) const {
    return {mass + other.mass, moment + other.moment, draw_mass + other.draw_mass};
  }
};

FRESCO_HOST_DEVICE inline void record_softmax(CanvasRow& row, const SoftmaxSums& sums) {
  row.entropy = logf(sums.mass) - sums.moment / sums.mass;
  row.confidence = 1 / sums.mass;
}

/// Acceptance has three phases, each finished for all rows before the next: `is_accepted`, `judge`, `advance`.
FRESCO_HOST_DEVICE inline bool is_accepted(const Denoising& rule, const CanvasRow* rows, int length, int index) {
  const CanvasRow& row = rows[index];
  if (rule.sampler == Sampler::entropy_bound) {
    float entropy_before = 0;
    for (int i = 0; i < length; ++i) {
      const float entropy = rows[i].entropy;
      if (entropy < row.entropy || (entropy == row.entropy && i < index)) entropy_before += entropy;
    }
    return entropy_before <= rule.entropy_bound;
  }
  if ((rule.step > 0 && row.revealed) || row.confidence >= rule.threshold) return true;
  for (int i = 0; i < length; ++i) {
    const float confidence = rows[i].confidence;
    const bool surer = confidence > row.confidence || (confidence == row.confidence && i < index);
    if (surer && !(rule.step > 0 && rows[i].revealed)) return false;
  }
  return true;
}

FRESCO_HOST_DEVICE inline void judge(const Denoising& rule, const CanvasRow* rows, int length, CanvasStatus& status) {
  int changed = rule.step == 0 ? 1 : 0;
  int accepted = 0;
  float entropy = 0;
  for (int i = 0; i < length; ++i) {
    changed += rows[i].argmax != rows[i].previous_argmax ? 1 : 0;
    accepted += rows[i].accepted ? 1 : 0;
    entropy += rows[i].entropy;
  }
  status.stable_steps = changed == 0 ? status.stable_steps + 1 : 0;
  status.failed = !std::isfinite(entropy);
  status.settled =
      (status.stable_steps >= rule.stable_steps && entropy / static_cast<float>(length) < rule.calm_entropy) ||
      (rule.sampler == Sampler::confidence_threshold && accepted == length);
}

FRESCO_HOST_DEVICE inline void advance(const Denoising& rule, CanvasRow& row, int index, Token input, int vocabulary) {
  row.input = input;
  if (rule.step == 0 || !row.revealed) row.next = row.accepted ? row.sample : noise_token(rule, index, vocabulary);
  row.revealed = row.accepted && rule.sampler == Sampler::confidence_threshold;
  row.previous_argmax = row.argmax;
}

}  // namespace fresco
