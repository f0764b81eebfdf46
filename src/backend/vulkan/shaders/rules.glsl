// The rules of masking and noise from backend/rules.h, which explains them. tests/backend/rules_test.cpp holds the two
// copies to the bit, and also the rules of acceptance in accept.comp.
#include "batch.glsl"

/// The first key, and the one after the last.
ivec2 visible_keys(Segment segment, int index, int window) {
  const bool sliding_image = byte_of(segment.sliding_image_byte, 0) != 0;
  const int anchor = segment.position + (kind_of(segment) == kCanvas ? 0 : index);
  const int window_begin = window > 0 && anchor >= window ? anchor - window + 1 : 0;
  const bool causal = kind_of(segment) == kPrompt || (sliding_image && window == 0);
  if (causal) return ivec2(window_begin, anchor + 1);

  const bool window_decides = window_begin < segment.position || sliding_image;
  return ivec2(window_decides ? window_begin : segment.position, segment.position + segment.rows);
}

int input_token(Row row, CanvasRows canvas, int index) {
  return row.token == kFromLastStep ? canvas.at[index].next : row.token;
}

uint64_t scramble(uint64_t value) {
  value = (value + 1ul) * 0x9E3779B97F4A7C15ul;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9ul;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EBul;
  return value ^ (value >> 31);
}

uint64_t random_bits(Denoising rule, int row) {
  return scramble(scramble(scramble(rule.seed) + uint64_t(rule.draw)) + uint64_t(row));
}

int noise_token(Denoising rule, int row, int vocabulary) {
  const uint64_t kDebugRowStride = 7919ul;
  const uint64_t kDebugDrawStride = 104729ul;
  if (has_debug_noise(rule)) {
    return int((uint64_t(row + 1) * kDebugRowStride + uint64_t(rule.draw) * kDebugDrawStride) % uint64_t(vocabulary));
  }
  return int(((random_bits(rule, row) >> 32) * uint64_t(vocabulary)) >> 32);
}

float draw_point(Denoising rule, int row) { return ldexp(float(uint(random_bits(rule, row)) & 0xFFFFFFu), -24); }

bool draws(Denoising rule) { return rule.temperature >= 1e-6; }
bool is_adaptive(Denoising rule) { return sampler_of(rule) == kOrl; }
