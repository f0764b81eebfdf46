// The parts of the softmax over the vocabulary that every card's head uses. launch/head_softmax.h explains the plain
// scale, and backend/rules.h the sums.
#pragma once

#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/device/sort_key.cuh"
#include "backend/cuda/launch/head_softmax.h"

namespace fresco::cuda {

/// This is subtracted from every exponent on the plain scale, so that self-conditioning's sums stay finite.
constexpr float kHeadroom = 4;

/// A logit's exponential on the plain scale. `sharpness` is `log2(e) / schedule`.
__device__ inline float plain_exp(float logit, float sharpness) {
  return fast_exp2(logit * sharpness - kHeadroom * kLog2E);
}

/// The factor that takes a row's exponentials from the plain scale to the usual one, where that of `max_logit` is 1.
__device__ inline float from_plain_scale(float max_logit, const Denoising& rule) {
  return __expf(kHeadroom - max_logit / rule.schedule);
}

/// `cap * tanh(logit / cap)`, as `cap - 2 cap / (exp(2 logit / cap) + 1)`. The intrinsics keep the compiler from fusing
/// it differently in different places, so the largest logit minus the row's maximum is exactly 0.
__device__ inline float finite_softcap(float logit, float cap) {
  const float exponential = fast_exp2(__fmul_rn(logit, 2 * kLog2E / cap));
  return __fmaf_rn(fast_reciprocal(exponential + 1), -2 * cap, cap);
}

/// Takes sums that are relative to the maximum of a part of a row, and makes them relative to the row's maximum. `gap`
/// is the former minus the latter.
__device__ inline SoftmaxSums relative_to_row_max(const SoftmaxSums& sums, float gap, const Denoising& rule) {
  const float factor = __expf(gap / rule.schedule);
  return {.mass = sums.mass * factor,
          .moment = (sums.moment + sums.mass * gap / rule.schedule) * factor,
          .draw_mass = sums.draw_mass * __expf(gap * draw_sharpness(rule))};
}

__device__ inline SoftmaxSums block_sum(const SoftmaxSums& own) {
  return {block_reduce(own.mass, Sum{}), block_reduce(own.moment, Sum{}), block_reduce(own.draw_mass, Sum{})};
}

/// One level of an inverse-CDF draw, like `pick`, in which each thread of the block brings one mass. Every thread gets
/// the index of the picked thread, and in `target` what remains of it within that thread's mass.
__device__ inline int pick_thread(float mass, float& target) {
  __shared__ float warp_masses[kWarpSize];
  const float through_own = warp_inclusive_sum(mass);
  if (lane_index() == kWarpSize - 1) warp_masses[warp_index()] = through_own;
  const float through_previous = __shfl_up_sync(kAllLanes, through_own, 1);
  __syncthreads();
  float rest = target - (lane_index() == 0 ? 0 : through_previous);
  for (int warp = 0; warp < warp_index(); ++warp) rest -= warp_masses[warp];

  // The last thread wins that has some mass and does not start past the target. Its rest travels in the lower bits.
  const std::uint64_t bid = static_cast<std::uint64_t>(thread_index()) << 32U | __float_as_uint(rest);
  const std::uint64_t winner = block_reduce(mass > 0 && rest >= 0 ? bid : 0, Max{});
  target = __uint_as_float(static_cast<std::uint32_t>(winner));
  return static_cast<int>(winner >> 32U);
}

/// Where a row's most likely tokens are listed.
__device__ inline RankedToken* ranked_tokens_of(const Head& op, int row) {
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const int state_row = segment.slot * op.slots.length + row - segment.first_row;
  return op.ranked + area(state_row, kMaxAlternatives);
}

__device__ inline void record_row(CanvasRow& row, const SoftmaxSums& sums, Token argmax, Token sample,
                                  float max_logit) {
  record_softmax(row, sums);
  row.argmax = argmax;
  row.sample = sample;
  row.top_logit = max_logit;
}

}  // namespace fresco::cuda
