#version 460
// `AddRmsNorm`. A workgroup holds one row in its registers, so it is bound by the latency of its loads and sums.
#include "common.glsl"
#include "batch.glsl"
#include "reduce.glsl"

ARGUMENTS(NormArguments);
layout(constant_id = kRenormalisesId) const bool kRenormalises = false;
layout(constant_id = kPartsId) const int kParts = 4;  // A thread holds this many parts of four channels.

/// A part beyond the row's end reads the last one, so that no load is in a branch. It is neither summed nor stored.
int place_of(int part) { return min(thread_index() + part * kThreads, args.width / 4 - 1); }
bool is_real(int part) { return thread_index() + part * kThreads < args.width / 4; }

vec4 load_bf16(Address matrix, int row, int part) {
  return from_bf16(ConstantWordPairs(row_at(matrix, row, 2 * args.width)).at[place_of(part)]);
}
vec4 load_weight(Address norm_weight, int part) {
  return uintBitsToFloat(ConstantChunks(norm_weight).at[place_of(part)]);
}

float norm_factor(vec4 values[kParts]) {
  float squares = 0;
  EACH(i, kParts) squares += is_real(i) ? dot(values[i], values[i]) : 0;
  return inverse_rms(squares, args.width, args.epsilon);
}

void normalise(inout vec4 values[kParts], Address norm_weight) {
  if (!is_set(norm_weight)) return;
  vec4 weights[kParts];
  EACH(i, kParts) weights[i] = load_weight(norm_weight, i);
  const float factor = norm_factor(values);
  EACH(i, kParts) values[i] *= factor * weights[i];
}

void store_output(NormOutput to, int row, vec4 values[kParts], float factor) {
  if (!is_set(to.target)) return;
  EACH(i, kParts) {
    const vec4 weight = is_set(to.norm_weight) ? factor * load_weight(to.norm_weight, i) : vec4(1);
    if (is_real(i)) WordPairs(row_at(to.target, row, 2 * args.width)).at[place_of(i)] = to_bf16(values[i] * weight);
  }
}

void main() {
  const int row = int(gl_WorkGroupID.x);
  Vec4s residual = Vec4s(row_at(args.residual, row, 4 * args.width));
  vec4 values[kParts];
  vec4 update[kParts];
  vec4 mixture[kParts];
  EACH(i, kParts) {
    values[i] = residual.at[place_of(i)];
    update[i] = is_set(args.branch) ? load_bf16(args.branch, row, i) : vec4(0);
    mixture[i] = vec4(0);
  }
  if (is_set(args.results)) {
    for (int choice = row * args.top_k; choice < (row + 1) * args.top_k; ++choice) {
      const float weight = Choices(args.choices).at[choice].weight;
      EACH(i, kParts) mixture[i] += weight * load_bf16(args.results, choice, i);
    }
    normalise(mixture, args.mixture_norm);
  }
  if (is_set(args.branch)) normalise(update, args.branch_norm);
  EACH(i, kParts) update[i] += mixture[i];
  normalise(update, args.update_norm);

  const float scale = row < args.canvas_rows ? args.canvas_scale : args.prompt_scale;
  EACH(i, kParts) values[i] = (values[i] + update[i]) * scale;
  float factor = norm_factor(values);
  if (kRenormalises) {
    EACH(i, kParts) values[i] *= factor;
    factor = norm_factor(values);
  }
  EACH(i, kParts) {
    if (is_real(i)) residual.at[place_of(i)] = values[i];
  }
  store_output(args.first_output, row, values, factor);
  store_output(args.second_output, row, values, factor);
  store_output(args.third_output, row, values, factor);
}
