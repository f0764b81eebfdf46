#version 460
// Gives each row its tempering, for the epilogue of the logits' GEMM.
#include "common.glsl"
#include "head.glsl"

layout(constant_id = kUntemperedId) const bool kUntempered = false;

void main() {
  vec2 tempering = vec2(1);
  if (locate_row() && !kUntempered) {
    const Denoising rule = segment.denoising;
    const float adapted = status_of(args.slots, args.slot_length, segment.slot).at[0].schedule;
    const float sharpness = 1 / (is_adaptive(rule) ? adapted : rule.schedule);
    tempering = vec2(sharpness, draws(rule) && rule.temperature != 1 ? sharpness / rule.temperature : sharpness);
  }
  if (thread_index() == 0) Vec2s(args.temperings).at[row] = tempering;
}
