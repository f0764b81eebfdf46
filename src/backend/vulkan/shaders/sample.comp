#version 460
// A row's statistics, from the summaries of its tiles, and its draw, which picks a run of tiles, then a tile, and then a
// token. A thread takes one run. It also lists the rows that are not certain: `results` has their number, and then them.
#include "common.glsl"
#include "head.glsl"
#include "reduce.glsl"

/// It only gives an adaptive canvas its `untempered_entropy`.
layout(constant_id = kUntemperedId) const bool kUntempered = false;

shared float weights[kUsualThreads];

/// `pick` of backend/rules.h, over the threads' own weights. Every thread gets the same result.
int pick(int count, inout float target, float own_weight) {
  barrier();
  weights[thread_index()] = own_weight;
  barrier();
  int picked = 0;
  float rest = target;
  for (int i = 0; i < count && rest >= 0; ++i) {
    if (weights[i] > 0) {
      picked = i;
      target = rest;
      rest -= weights[i];
    }
  }
  return picked;
}

float draw_mass_of(int tile, float top, float sharpness) {
  if (tile >= tile_count()) return 0;
  return summary_of(tile).draw_mass * exp((summary_of(tile).top_logit - top) * sharpness);
}

int draw(float top, float sharpness, int run_tiles, float run_mass) {
  float target = draw_point(segment.denoising, index) * workgroup_sum(run_mass);
  const int run_start = run_tiles * pick(kThreads, target, run_mass);
  const float tile_mass = thread_index() < run_tiles ? draw_mass_of(run_start + thread_index(), top, sharpness) : 0;
  const int tile = run_start + pick(run_tiles, target, tile_mass);

  const float logit = recomputed_logit(tile);
  const float gap = logit - workgroup_max(logit);
  const float mass = thread_index() % kQuadLanes == 0 ? exp(gap * sharpness) : 0;
  // These masses have a scale of their own, to which the target is converted.
  target *= workgroup_sum(mass) / draw_mass_of(tile, top, sharpness);
  return tile * kSummaryTokens + pick(kThreads, target, mass) / kQuadLanes;
}

void main() {
  if (!locate_row() || (kUntempered && !is_adaptive(segment.denoising))) return;
  const vec2 tempering = Vec2s(args.temperings).at[row];
  const int run_tiles = ceil_div(tile_count(), kThreads);
  const int first_tile = thread_index() * run_tiles;
  const int end_tile = min(first_tile + run_tiles, tile_count());

  float run_top = kLowest;
  int run_argmax = 0;
  for (int tile = first_tile; tile < end_tile; ++tile) {
    const TileSummary summary = summary_of(tile);
    run_argmax = summary.top_logit > run_top ? summary.argmax : run_argmax;
    run_top = max(run_top, summary.top_logit);
  }
  const float top = workgroup_max(run_top);
  const int argmax = workgroup_min(run_top == top ? run_argmax : args.vocabulary);

  float mass = 0;
  float moment = 0;
  float draw_mass = 0;
  for (int tile = first_tile; tile < end_tile; ++tile) {
    const TileSummary summary = summary_of(tile);
    const float gap = (summary.top_logit - top) * tempering.x;
    const float factor = exp(gap);
    mass += summary.mass * factor;
    moment += (summary.moment + gap * summary.mass) * factor;
    draw_mass += draw_mass_of(tile, top, tempering.y);
    Floats(args.factors).at[row * tile_count() + tile] = factor * kFactorScale;
  }
  mass = workgroup_sum(mass);
  moment = workgroup_sum(moment);
  const float entropy = is_finite(mass) ? log(mass) - moment / mass : uintBitsToFloat(kNanBits);
  if (kUntempered) {
    if (thread_index() == 0) canvas.at[index].untempered_entropy = entropy;
    return;
  }

  const int drawn = draws(segment.denoising) ? draw(top, tempering.y, run_tiles, draw_mass) : argmax;
  if (thread_index() != 0) return;
  const float confidence = is_finite(mass) ? 1 / mass : 0;
  canvas.at[index].argmax = argmax;
  canvas.at[index].drawn = drawn;
  canvas.at[index].top_logit = top;
  canvas.at[index].entropy = entropy;
  canvas.at[index].confidence = confidence;
  if (confidence < kCertainProbability) Ints(args.results).at[1 + atomicAdd(Ints(args.results).at[0], 1)] = row;
}
