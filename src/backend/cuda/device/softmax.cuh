// What both forms of the head share.
//
// Self-conditioning needs all of a row's weights on one scale, before the row's top is known. The softcap provides one:
// `exp(logit / schedule)` stays within bf16's range wherever `has_plain_scale` says so.
#pragma once

#include "backend/cuda/device/threads.cuh"
#include "backend/rules.h"

namespace fresco::cuda::sm80 {

/// Taken from every exponent on the plain scale, so that a sum of weights times embeddings stays finite.
constexpr float kHeadroom = 4;

/// A logit's weight on the plain scale. `sharpness` is `log2(e) / schedule`.
__device__ inline float plain_weight(float logit, float sharpness) {
  return power_of_two(logit * sharpness - kHeadroom * kLog2E);
}

/// What takes a row's weights from the plain scale to the one on which its top weighs 1.
__device__ inline float from_plain_scale(float top, const Denoising& rule) {
  return __expf(kHeadroom - top / rule.schedule);
}

/// Equal logits give equal results wherever it is called, so that the top's gap is exactly 0.
__device__ inline float finite_softcap(float logit, float cap) {
  return __fmaf_rn(reciprocal(power_of_two(__fmul_rn(logit, 2 * kLog2E / cap)) + 1), -2 * cap, cap);
}

/// From sums about a logit that lies `gap` from the row's top, to sums about that top.
__device__ inline SoftmaxSums about_top(const SoftmaxSums& sums, float gap, const Denoising& rule) {
  const float factor = __expf(gap / rule.schedule);
  return {sums.mass * factor, (sums.moment + sums.mass * gap / rule.schedule) * factor,
          sums.draw_mass * __expf(gap * draw_sharpness(rule))};
}

__device__ inline SoftmaxSums sum_across_block(const SoftmaxSums& own) {
  return {across_block(own.mass, Sum{}), across_block(own.moment, Sum{}), across_block(own.draw_mass, Sum{})};
}

/// `pick` with one weight from each thread. Every thread gets the result, and the new target.
__device__ inline int pick_thread(float weight, float& target) {
  __shared__ float totals[kWarpSize];
  float sum = weight;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const float other = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane_index() >= distance) sum += other;
  }
  if (lane_index() == kWarpSize - 1) totals[warp_index()] = sum;
  const float previous = __shfl_up_sync(kAllLanes, sum, 1);
  __syncthreads();
  float rest = target - (lane_index() == 0 ? 0 : previous);
  for (int warp = 0; warp < warp_index(); ++warp) rest -= totals[warp];
  const std::uint64_t own = static_cast<std::uint64_t>(thread_index()) << 32U | __float_as_uint(rest);
  const std::uint64_t last = across_block(weight > 0 && rest >= 0 ? own : 0, Max{});
  target = __uint_as_float(static_cast<std::uint32_t>(last));
  return static_cast<int>(last >> 32U);
}

__device__ inline RankedToken* ranked_of(const Head& op, int row) {
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  return op.ranked + area(segment.slot * op.slots.length + row - segment.first_row, kMaxAlternatives);
}

__device__ inline void record_row(CanvasRow& row, const SoftmaxSums& sums, Token argmax, Token sample, float top) {
  record_softmax(row, sums);
  row.argmax = argmax;
  row.sample = sample;
  row.top_logit = top;
}

}  // namespace fresco::cuda::sm80
