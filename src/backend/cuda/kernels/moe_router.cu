// The router. For a canvas both kernels are bound by latency.
//
//   scores   a block takes 16 experts and 16 rows, and its warps share out the depth. The weights go straight into
//            registers, while the kernel before this one still runs
//   choose   a warp holds a row's scores in registers, and takes the best one `top_k` times
#include <cfloat>

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kScoreWarps = 16;
constexpr int kRun = 32;  // the columns that four lanes load at once
constexpr int kWarpRuns = kMaxHidden / kRun / kScoreWarps;
constexpr int kWarps = 4;
constexpr int kLaneScores = kMaxExperts / kWarpSize;
static_assert(kMaxTopK <= kWarpSize, "a lane keeps one choice");

/// A lane's share of 16 rows from `first`. Both operands order their columns alike, so the order does not matter.
__device__ void load_runs(const Bf16* matrix, int first, int rows, int columns, uint4 (&runs)[kWarpRuns][2]) {
#pragma unroll
  for (int i = 0; i < 2 * kWarpRuns; ++i) {
    const int row = first + lane_index() / 4 + i % 2 * 8;
    const int column = (i / 2 * kScoreWarps + warp_index()) * kRun + lane_index() % 4 * kChunk;
    runs[i / 2][i % 2] = row < rows && column < columns
                             ? *reinterpret_cast<const uint4*>(matrix + area(row, columns) + column)
                             : uint4{};
  }
}

/// Blocks: experts, rows.
__global__ void __launch_bounds__(kScoreWarps* kWarpSize) scores_kernel(const Route op, float* scores) {
  __shared__ Accumulator partials[kScoreWarps][kWarpSize][2];
  uint4 weights[kWarpRuns][2];
  uint4 rows[kWarpRuns][2];
  load_runs(op.router.row(0), 16 * block_x(), op.router.rows, op.router.columns, weights);
  await_inputs();
  load_runs(op.in, 16 * block_y(), op.rows, op.router.columns, rows);
  Accumulator sums[2]{};
#pragma unroll
  for (int i = 0; i < kWarpRuns; ++i) {
    const auto& [upper, lower] = weights[i];
    multiply_add(sums, {{upper.x, lower.x, upper.y, lower.y}},
                 {{rows[i][0].x, rows[i][0].y, rows[i][1].x, rows[i][1].y}});
    multiply_add(sums, {{upper.z, lower.z, upper.w, lower.w}},
                 {{rows[i][0].z, rows[i][0].w, rows[i][1].z, rows[i][1].w}});
  }
  memcpy(partials[warp_index()][lane_index()], sums, sizeof sums);
  __syncthreads();

  const int lane = thread_index() / 8;
  const int value = thread_index() % 8;
  const int expert = 16 * block_x() + lane / 4 + value % 4 / 2 * 8;
  const int row = 16 * block_y() + value / 4 * 8 + lane % 4 * 2 + value % 2;
  if (lane >= kWarpSize || expert >= op.router.rows || row >= op.rows) return;
  float sum = 0;
#pragma unroll
  for (const auto& warp : partials) sum += warp[lane][value / 4].values[value % 4];
  scores[area(row, op.router.rows) + expert] = sum;
}

__global__ void choose_experts_kernel(const Route op, const float* all_scores) {
  __shared__ float expert_scales[kMaxExperts];
  for (int i = thread_index(); i < op.router.rows; i += thread_count()) expert_scales[i] = op.expert_scales[i];
  __syncthreads();
  await_inputs();
  const int row = block_x() * kWarps + warp_index();
  if (row >= op.rows) return;
  const float* scores = all_scores + area(row, op.router.rows);
  std::uint32_t keys[kLaneScores];
#pragma unroll
  for (int i = 0; i < kLaneScores; ++i) {
    const int expert = i * kWarpSize + lane_index();
    keys[i] = expert < op.router.rows ? ordered_bits(fmaxf(scores[expert], -FLT_MAX)) : 0;
  }

  int expert = 0;
  for (int k = 0; k < op.top_k; ++k) {
    std::uint32_t own = 0;
    int place = 0;
#pragma unroll
    for (int i = 0; i < kLaneScores; ++i) {
      place = keys[i] > own ? i * kWarpSize + lane_index() : place;
      own = max(own, keys[i]);
    }
    const int best = __reduce_min_sync(kAllLanes, own == __reduce_max_sync(kAllLanes, own) ? place : kMaxExperts);
#pragma unroll
    for (int i = 0; i < kLaneScores; ++i) keys[i] = i * kWarpSize + lane_index() == best ? 0 : keys[i];
    if (k == lane_index()) expert = best;
  }

  const bool chosen = lane_index() < op.top_k;
  const float score = scores[expert] * op.score_scale;
  const float top = __shfl_sync(kAllLanes, score, 0);
  const float weight = chosen ? expf(score - top) : 0;
  const float mass = across_lanes(weight, Sum{});
  if (chosen) op.choices[area(row, op.top_k) + lane_index()] = {expert, weight / mass * expert_scales[expert]};
}

}  // namespace

void score_experts(Queue& queue, const Route& op, float* scores) {
  launch(queue, "route.scores", scores_kernel,
         {dim3(ceil_div(op.router.rows, 16), ceil_div(op.rows, 16)), kScoreWarps * kWarpSize}, op, scores);
}

void choose_experts(Queue& queue, const Route& op, const float* scores) {
  launch(
      queue, "route.choose", choose_experts_kernel,
      {.blocks = dim3(ceil_div(op.rows, kWarps)), .threads = kWarps * kWarpSize, .starts_early = op.rows <= kFewRows},
      op, scores);
}

}  // namespace fresco::cuda::sm80
