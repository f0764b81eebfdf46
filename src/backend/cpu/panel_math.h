// Element-wise work and softmaxes on one panel, in SIMD. `channels` counts lines of 16 floats.
#pragma once

#include "backend/cpu/panels.h"
#include "backend/rules.h"

namespace fresco::cpu {

/// `gate = gelu_tanh(gate) * up`.
void apply_gate(float* gate, const float* up, int channels);

/// `capped = cap * tanh(logits / cap)`, or NaN where the logit is not finite. Returns whether all were.
bool apply_softcap(const float* logits, float* capped, int channels, float cap);

struct Peaks {
  PerLane<float> value;
  PerLane<float> channel;  ///< The first that holds it.
};

Peaks find_peaks(const float* values, int channels);

/// What makes logits into exponents: `(logit - top) * sharpness`.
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

/// The state of a softmax whose scores come in pieces.
struct RunningSoftmax {
  PerLane<float> top;
  PerLane<float> mass;
};

/// Replaces the next scores, which are minus infinity where masked, by their weights, and rescales `state` and the
/// weighted `sums` so far to match.
void continue_softmax(RunningSoftmax& state, float* scores, int keys, float* sums, int channels);

/// Reads all of `count` floats, a multiple of 64, as fast as a core can.
float sum_floats(const float* values, std::size_t count);

}  // namespace fresco::cpu
