// The MoE's router, in two kernels. For a canvas, both are bound by latency.
//
//   router   The GEMM scores[rows][experts] = in[rows][hidden] weightsᵀ. A block takes 16 experts and 16 rows, and its
//            warps split K. The weights go straight into registers while the previous kernel still runs.
//   top_k    A warp holds one row's scores in registers, and removes the best one `top_k` times. The softmax over the
//            chosen experts is fused.
#include <cfloat>
#include <cstring>

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/device/sort_key.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kTileSide = kMmaM;
constexpr int kGemmWarps = 16;
constexpr int kGemmThreads = kGemmWarps * kWarpSize;
/// A quad loads this many columns at once, which is two mma steps.
constexpr int kLoadColumns = kQuadLanes * kChunkBf16;
constexpr int kLoadsPerWarp = kMaxHidden / kLoadColumns / kGemmWarps;

/// A lane's part of 16 rows of either operand: [load][half].
using OperandPart = uint4[kLoadsPerWarp][2];
static_assert(kRegistersOf<OperandPart> < register_budget(kGemmThreads), "The weights wait in registers.");

constexpr int kTopKWarps = 4;
constexpr int kLaneScores = kMaxExperts / kWarpSize;
static_assert(kMaxTopK <= kWarpSize, "Each lane keeps one choice.");

/// A lane loads eight neighbouring columns. That is not the order that mma expects, but both operands are permuted
/// alike and so the sums are right. What lies outside the matrix becomes zero.
__device__ void load_operand(const Bf16* matrix, int first_row, int rows, int columns, OperandPart& part) {
#pragma unroll
  for (int i = 0; i < 2 * kLoadsPerWarp; ++i) {
    const int load = i / 2;
    const int half = i % 2;
    const int row = first_row + lane_index() / kQuadLanes + half * kMmaHalfM;
    const int column = (load * kGemmWarps + warp_index()) * kLoadColumns + lane_index() % kQuadLanes * kChunkBf16;
    const bool exists = row < rows && column < columns;
    part[load][half] = exists ? *reinterpret_cast<const uint4*>(matrix + area(row, columns) + column) : uint4{};
  }
}

/// The grid is [tiles of experts][tiles of rows]. The experts are mma's M, and the rows two N tiles.
__global__ void __launch_bounds__(kGemmThreads) router_kernel(const Route op, float* scores) {
  __shared__ Accumulator partials[kGemmWarps][kWarpSize][2];
  static_assert(sizeof partials <= kStaticSharedBytes);
  OperandPart weights;
  OperandPart inputs;
  load_operand(op.router.row(0), kTileSide * block_x(), op.router.rows, op.router.columns, weights);
  await_inputs();
  load_operand(op.in, kTileSide * block_y(), op.rows, op.router.columns, inputs);

  Accumulator sums[2]{};
#pragma unroll
  for (int i = 0; i < kLoadsPerWarp; ++i) {
    const auto& [upper, lower] = weights[i];
    const auto& [left, right] = inputs[i];
    mma_bf16(sums, {{upper.x, lower.x, upper.y, lower.y}}, {{left.x, left.y, right.x, right.y}});
    mma_bf16(sums, {{upper.z, lower.z, upper.w, lower.w}}, {{left.z, left.w, right.z, right.w}});
  }
  memcpy(partials[warp_index()][lane_index()], sums, sizeof sums);
  __syncthreads();

  // Each of the first 256 threads sums one value of one lane's accumulators over the warps.
  constexpr int kLaneValues = 8;
  const int lane = thread_index() / kLaneValues;
  const int index = thread_index() % kLaneValues;
  const int n_tile = index / 4;
  const int value = index % 4;
  const int expert = kTileSide * block_x() + lane / kQuadLanes + value / 2 * kMmaHalfM;
  const int row = kTileSide * block_y() + n_tile * kMmaN + lane % kQuadLanes * 2 + index % 2;
  if (lane >= kWarpSize || expert >= op.router.rows || row >= op.rows) return;
  float sum = 0;
#pragma unroll
  for (const auto& of_warp : partials) sum += of_warp[lane][n_tile].values[value];
  scores[area(row, op.router.rows) + expert] = sum;
}

__global__ void top_k_kernel(const Route op, const float* all_scores) {
  __shared__ float expert_scales[kMaxExperts];
  for (int i = thread_index(); i < op.router.rows; i += thread_count()) expert_scales[i] = op.expert_scales[i];
  __syncthreads();
  await_inputs();
  const int row = block_x() * kTopKWarps + warp_index();
  if (row >= op.rows) return;
  const float* scores = all_scores + area(row, op.router.rows);
  const auto own_expert = [](int i) { return i * kWarpSize + lane_index(); };

  // A key of 0 marks an expert that is taken or does not exist. A NaN becomes the lowest number, and can be chosen.
  std::uint32_t keys[kLaneScores];
#pragma unroll
  for (int i = 0; i < kLaneScores; ++i) {
    const int expert = own_expert(i);
    keys[i] = expert < op.router.rows ? ordered_bits(fmaxf(scores[expert], -FLT_MAX)) : 0;
  }

  int expert = 0;  // Lane `k` keeps choice `k`.
  for (int k = 0; k < op.top_k; ++k) {
    std::uint32_t lane_key = 0;
    int lane_best = 0;
#pragma unroll
    for (int i = 0; i < kLaneScores; ++i) {
      lane_best = keys[i] > lane_key ? own_expert(i) : lane_best;
      lane_key = max(lane_key, keys[i]);
    }
    const bool has_best_key = lane_key == __reduce_max_sync(kAllLanes, lane_key);
    const int best = __reduce_min_sync(kAllLanes, has_best_key ? lane_best : kMaxExperts);
#pragma unroll
    for (int i = 0; i < kLaneScores; ++i) keys[i] = own_expert(i) == best ? 0 : keys[i];
    if (k == lane_index()) expert = best;
  }

  const bool has_choice = lane_index() < op.top_k;
  const float score = scores[expert] * op.score_scale;
  const float max_score = __shfl_sync(kAllLanes, score, 0);
  const float exponential = has_choice ? expf(score - max_score) : 0;
  const float denominator = warp_reduce(exponential, Sum{});
  if (!has_choice) return;
  op.choices[area(row, op.top_k) + lane_index()] = {expert, exponential / denominator * expert_scales[expert]};
}

}  // namespace

void router_gemm(Queue& queue, const Route& op, float* scores) {
  const dim3 blocks(ceil_div(op.router.rows, kTileSide), ceil_div(op.rows, kTileSide));
  launch(queue, "moe.router", router_kernel, {blocks, kGemmThreads}, op, scores);
}

void choose_experts(Queue& queue, const Route& op, const float* scores) {
  const LaunchConfig config{.blocks = dim3(ceil_div(op.rows, kTopKWarps)),
                            .threads = kTopKWarps * kWarpSize,
                            .starts_early = op.rows <= kFewRows};
  launch(queue, "moe.top_k", top_k_kernel, config, op, scores);
}

}  // namespace fresco::cuda
