// Element-wise work and softmaxes on one panel, in SIMD. Each of its `channels` is 16 floats.
#pragma once

#include "backend/cpu/panels.h"
#include "backend/rules.h"

namespace fresco::cpu {

/// `gate = gelu_tanh(gate) * up`.
void apply_gate(float* gate, const float* up, int channels);

/// `capped = cap * tanh(logits / cap)`, or NaN where the logit is not finite. Returns whether all were.
bool apply_softcap(const float* logits, float* capped, int channels, float cap);

/// The maximum of each lane.
struct Peaks {
  PerLane<float> value;
  PerLane<float> channel;  ///< The first channel that has that value.
};

Peaks find_peaks(const float* values, int channels);

/// The exponent of a logit is `(logit - top) * sharpness`. A sharpness is an inverse temperature.
struct Exponents {
  PerLane<float> top;
  PerLane<float> sharpness;
  PerLane<float> draw_sharpness;
};

PerLane<SoftmaxSums> sum_softmax(const float* logits, int channels, const Exponents& exponents);

/// Replaces logits by their unnormalised probabilities.
void exponentiate(float* logits, int channels, const Exponents& exponents);

/// The sum of `exp((logit - top) * sharpness)` over all lanes.
float sum_weights(const float* logits, int channels, float top, float sharpness);

/// The first channel with a value above `floor`, or else `channels`.
int find_channel_above(const float* values, int channels, float floor);

/// The running maximum and sum of a softmax whose scores arrive in tiles.
struct OnlineSoftmax {
  PerLane<float> top;
  PerLane<float> mass;
};

/// Replaces the next tile of scores by their unnormalised probabilities. Masked scores must be minus infinity. If the
/// maximum grows, `state` and the `sums` of values so far are rescaled to match.
void continue_softmax(OnlineSoftmax& state, float* scores, int keys, float* sums, int channels);

/// Reads `count` floats as fast as a core can, to measure bandwidth. `count` must be a multiple of 64.
float sum_floats(const float* values, std::size_t count);

}  // namespace fresco::cpu
