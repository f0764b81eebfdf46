// The router's choice: one warp holds a row's scores in registers, and takes the best one `top_k` times.
#include <cfloat>

#include "backend/cuda/sm80/device.cuh"
#include "backend/cuda/sm80/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kWarps = 4;
constexpr int kLaneScores = kMaxExperts / kWarpSize;
static_assert(kMaxTopK <= kWarpSize, "a lane keeps one choice");

__global__ void choose_experts_kernel(const Route op, const float* all_scores) {
  await_inputs();
  const int row = block_x() * kWarps + warp_index();
  if (row >= op.rows) return;
  const float* scores = all_scores + area(row, op.router.rows);
  std::uint64_t keys[kLaneScores];
#pragma unroll
  for (int i = 0; i < kLaneScores; ++i) {
    const int expert = i * kWarpSize + lane_index();
    keys[i] = expert < op.router.rows ? rank_key(fmaxf(scores[expert], -FLT_MAX), expert) : 0;
  }

  int expert = 0;
  for (int k = 0; k < op.top_k; ++k) {
    std::uint64_t best = 0;
#pragma unroll
    for (const std::uint64_t key : keys) best = max(best, key);
    best = across_lanes(best, Max{});
#pragma unroll
    for (std::uint64_t& key : keys) key = key == best ? 0 : key;
    if (k == lane_index()) expert = ranked_index(best);
  }

  const bool chosen = lane_index() < op.top_k;
  const float score = scores[expert] * op.score_scale;
  const float top = __shfl_sync(kAllLanes, score, 0);
  const float weight = chosen ? expf(score - top) : 0;
  const float mass = across_lanes(weight, Sum{});
  if (chosen) op.choices[area(row, op.top_k) + lane_index()] = {expert, weight / mass * op.expert_scales[expert]};
}

}  // namespace

void choose_experts(Queue& queue, const Route& op, const float* scores) {
  launch(queue, "route.choose", choose_experts_kernel, {dim3(ceil_div(op.rows, kWarps)), kWarps * kWarpSize}, op,
         scores);
}

}  // namespace fresco::cuda::sm80
