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

/// The attention mask: the positions that row `index` of a segment attends to. A `window` of 0 means a global layer.
FRESCO_HOST_DEVICE inline KeyRange visible_keys(const Segment& segment, int index, int window) {
  // The window does not slide along a canvas, so all its rows attend to the same cached tokens.
  const int anchor = segment.position + (segment.kind == SegmentKind::canvas ? 0 : index);
  const int window_begin = window > 0 && anchor >= window ? anchor - window + 1 : 0;
  const bool causal = segment.kind == SegmentKind::prompt || (segment.sliding_image && window == 0);
  if (causal) return {window_begin, anchor + 1};

  // A bidirectional segment attends to all of itself, even beyond the window. Only Gemma 4's images keep the window.
  const bool window_decides = window_begin < segment.position || segment.sliding_image;
  return {window_decides ? window_begin : segment.position, segment.position + segment.length};
}

/// The token that row `index` of a segment reads.
FRESCO_HOST_DEVICE inline Token input_token(const BatchView& batch, const CanvasSlots& slots, const Segment& segment,
                                            int index) {
  const Token token = batch.rows[segment.first_row + index].token;
  return token == kFromLastStep ? slots.rows(segment.slot)[index].next : token;
}

/// A counter-based generator, so that a row's random numbers depend on neither the backend nor the rest of the batch.
FRESCO_HOST_DEVICE inline std::uint64_t random_bits(const Denoising& rule, int row) {
  return scramble(scramble(scramble(rule.seed) + rule.draw) + row);
}

FRESCO_HOST_DEVICE inline Token noise_token(const Denoising& rule, int row, int vocabulary) {
  // The parity tests' recorded traces depend on these two primes.
  constexpr long long kDebugRowStride = 7919;
  constexpr long long kDebugDrawStride = 104729;
  if (rule.debug_noise) {
    return static_cast<Token>(((row + 1) * kDebugRowStride + rule.draw * kDebugDrawStride) % vocabulary);
  }
  // The high 32 bits are read as a fraction of the vocabulary.
  const std::uint64_t fraction = random_bits(rule, row) >> 32U;
  return static_cast<Token>((fraction * vocabulary) >> 32U);
}

/// The uniform number in [0, 1) with which a row samples. It uses the low 24 bits, which `noise_token` does not.
FRESCO_HOST_DEVICE inline float draw_point(const Denoising& rule, int row) {
  return static_cast<float>(random_bits(rule, row) & 0xFFFFFFU) * 0x1p-24F;
}

/// Below this temperature sampling is greedy, since dividing by it could overflow.
inline constexpr float kLeastTemperature = 1e-6F;

/// Whether a row samples its token, rather than taking the argmax.
FRESCO_HOST_DEVICE inline bool draws(const Denoising& rule) { return rule.temperature >= kLeastTemperature; }

/// Whether a canvas's schedule follows its entropy, so that only the head can know it.
FRESCO_HOST_DEVICE inline bool is_adaptive(const Denoising& rule) { return rule.sampler == Sampler::orl; }

/// ORL's schedule, which never rises within a block. `rows` have this step's `untempered_entropy`, and the last step's
/// `accepted`.
FRESCO_HOST_DEVICE inline void adapt_schedule(const Denoising& rule, const CanvasRow* rows, int length,
                                              CanvasStatus& status) {
  // The mean is over the rows that the last step did not accept, or over all if there are none.
  float sum = 0;
  float open_sum = 0;
  int open_rows = 0;
  for (int i = 0; i < length; ++i) {
    const bool is_open = rule.step > 0 && !rows[i].accepted;
    sum += rows[i].untempered_entropy;
    open_sum += is_open ? rows[i].untempered_entropy : 0;
    open_rows += is_open ? 1 : 0;
  }
  const float entropy = open_rows > 0 ? open_sum / static_cast<float>(open_rows) : sum / static_cast<float>(length);
  if (rule.step == 0) {
    constexpr float kLeastFirstEntropy = 1e-8F;
    status.first_entropy = fmaxf(entropy, kLeastFirstEntropy);
    status.schedule = rule.schedule;
    return;
  }
  const float share_left = sqrtf(fmaxf(entropy, 0) / status.first_entropy);
  status.schedule = fminf(status.schedule, rule.least_schedule + (rule.schedule - rule.least_schedule) * share_left);
}

/// Within these limits `exp(logit / schedule)` fits a float, so a softmax need not subtract the row's maximum.
inline constexpr float kLeastPlainSchedule = 0.4F;
inline constexpr float kLargestPlainSoftcap = 30;

/// Whether a canvas has so low a temperature that the head must sample from float32 logits. The rounding of bf16
/// probabilities would be magnified too much.
FRESCO_HOST_DEVICE inline bool is_cold(const Denoising& rule) {
  constexpr float kLeastPlainTemperature = 0.25F;
  const float least_schedule = is_adaptive(rule) ? rule.least_schedule : rule.schedule;
  return least_schedule < kLeastPlainSchedule || (draws(rule) && rule.temperature < kLeastPlainTemperature);
}

/// The inverse of the temperature at which a row samples. A token weighs `exp((logit - top) * sharpness)`.
FRESCO_HOST_DEVICE inline float draw_sharpness(const Denoising& rule) {
  return 1 / (rule.schedule * (draws(rule) ? rule.temperature : 1));
}

/// One level of inverse-CDF sampling. Returns the index at which the running sum of `weight` passes `target`, and sets
/// `target` to the remainder within that index, for the next level. Rounding never makes it pick a weight of zero.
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
  float mass = 0;       ///< The sum of `exp(z)`.
  float moment = 0;     ///< The sum of `z exp(z)`.
  float draw_mass = 0;  ///< The sum of `exp(z / temperature)`.

  FRESCO_HOST_DEVICE SoftmaxSums operator+(const SoftmaxSums& other) const {
    return {mass + other.mass, moment + other.moment, draw_mass + other.draw_mass};
  }
  [[nodiscard]] FRESCO_HOST_DEVICE float entropy() const { return logf(mass) - moment / mass; }
};

FRESCO_HOST_DEVICE inline void record_softmax(CanvasRow& row, const SoftmaxSums& sums) {
  row.entropy = sums.entropy();
  row.confidence = 1 / sums.mass;
}

// Acceptance has three phases: `is_accepted`, `judge` and `advance`. Each must finish for all rows of a canvas before
// the next starts.

/// Whether an accepted row stays accepted for the rest of its block.
FRESCO_HOST_DEVICE inline bool reveals(const Denoising& rule) {
  return rule.freezes || rule.sampler == Sampler::confidence_threshold;
}

/// Whether an earlier step of this block has accepted the row for good.
FRESCO_HOST_DEVICE inline bool was_revealed(const Denoising& rule, const CanvasRow& row) {
  return reveals(rule) && rule.step > 0 && row.revealed;
}

/// Whether row `index` keeps its sampled token. Between equal rows, the lower index comes first.
FRESCO_HOST_DEVICE inline bool is_accepted(const Denoising& rule, const CanvasRow* rows, int length, int index) {
  const CanvasRow& row = rows[index];
  if (was_revealed(rule, row)) return true;
  if (rule.sampler != Sampler::confidence_threshold) {
    // In order of entropy, rows are accepted while the entropies before them sum to at most the bound.
    float entropy_before = 0;
    for (int i = 0; i < length; ++i) {
      const float entropy = rows[i].entropy;
      const bool surer = entropy < row.entropy || (entropy == row.entropy && i < index);
      if (surer && !was_revealed(rule, rows[i])) entropy_before += entropy;
    }
    return entropy_before <= rule.entropy_bound;
  }
  if (row.confidence >= rule.threshold) return true;
  // Below the threshold, only the most confident row that is not yet revealed is accepted.
  for (int i = 0; i < length; ++i) {
    const float confidence = rows[i].confidence;
    const bool surer = confidence > row.confidence || (confidence == row.confidence && i < index);
    if (surer && !was_revealed(rule, rows[i])) return false;
  }
  return true;
}

/// Updates the canvas's status, which says whether its block may end.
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
  const bool stable = status.stable_steps >= rule.stable_steps;
  const bool converged = stable && entropy / static_cast<float>(length) < rule.calm_entropy;
  const bool all_revealed = reveals(rule) && accepted == length;
  status.settled = all_revealed || (converged && !rule.freezes);
}

/// Sets the token that a row reads at the next step: its choice if it was accepted, and otherwise new noise.
FRESCO_HOST_DEVICE inline void advance(const Denoising& rule, CanvasRow& row, int index, Token input, int vocabulary) {
  row.input = input;
  const Token chosen = rule.freezes ? row.argmax : row.sample;
  if (!was_revealed(rule, row)) row.next = row.accepted ? chosen : noise_token(rule, index, vocabulary);
  row.revealed = row.accepted && reveals(rule);
  row.previous_argmax = row.argmax;
}

}  // namespace fresco
