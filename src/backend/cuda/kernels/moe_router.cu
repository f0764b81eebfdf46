// The MoE's router. A canvas is bound by latency, and a prefill by L2.
//
//   router   The GEMM scores[rows][experts] = in[rows][hidden] weightsᵀ. A block takes 16 experts, and 16 rows at
//            a time. Its warps split K. The weights go straight into registers while the previous kernel still runs.
//            If each block has only one turn, the last to finish 16 rows also chooses their experts.
//   top_k    Otherwise this kernel chooses them. Either way, a warp takes a row.
#include <cstring>

#include "backend/cuda/device/choose_experts.cuh"
#include "backend/cuda/device/mma.cuh"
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

/// The experts are mma's M, and the rows two N tiles.
__device__ void score_rows(const Route& op, const OperandPart& weights, int first_row, float* scores) {
  __shared__ Accumulator partials[kGemmWarps][kWarpSize][2];
  static_assert(sizeof partials <= kStaticSharedBytes);
  OperandPart inputs;
  load_operand(op.router_in(), first_row, op.norm.rows, op.router.columns, inputs);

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
  const int row = first_row + n_tile * kMmaN + lane % kQuadLanes * 2 + index % 2;
  if (lane >= kWarpSize || expert >= op.router.rows || row >= op.norm.rows) return;
  float sum = 0;
#pragma unroll
  for (const auto& of_warp : partials) sum += of_warp[lane][n_tile].values[value];
  scores[area(row, op.router.rows) + expert] = sum;
}

/// The grid is [tiles of experts][blocks that take the tiles of rows in turn]. `arrivals` is [tile of rows], or null if
/// another kernel chooses.
__global__ void __launch_bounds__(kGemmThreads)
    router_kernel(const __grid_constant__ Route op, float* scores, int* arrivals) {
  static_assert(kGemmWarps == kTileSide);
  const int own_row = kTileSide * block_y() + warp_index();
  const RowRouter router(op, min(own_row, op.norm.rows - 1));
  OperandPart weights;
  load_operand(op.router.row(0), kTileSide * block_x(), op.router.rows, op.router.columns, weights);
  await_inputs();
  for (int first_row = kTileSide * block_y(); first_row < op.norm.rows;
       first_row += kTileSide * static_cast<int>(gridDim.y)) {
    score_rows(op, weights, first_row, scores);
    __syncthreads();
  }
  if (arrivals == nullptr) return;
  const bool is_last = thread_index() == 0 && count_arrival(arrivals + block_y()) == block_count_x();
  if (__syncthreads_or(static_cast<int>(is_last)) != 0 && own_row < op.norm.rows)
    router.choose(scores + area(own_row, op.router.rows));
}

__global__ void top_k_kernel(const __grid_constant__ Route op, const float* scores) {
  const int row = block_x() * kTopKWarps + warp_index();
  const RowRouter router(op, min(row, op.norm.rows - 1));
  await_inputs();
  if (row < op.norm.rows) router.choose(scores + area(row, op.router.rows));
}

}  // namespace

void score_and_choose_experts(Queue& queue, const Route& op) {
  const int rows = op.norm.rows;
  auto* scores = queue.scratch<float>(area(rows, op.router.rows));
  const int expert_tiles = ceil_div(op.router.rows, kTileSide);
  const int row_tiles = ceil_div(rows, kTileSide);
  const int row_blocks = std::clamp(queue.sm_count() / expert_tiles, 1, row_tiles);
  const dim3 blocks(expert_tiles, row_blocks);
  const bool has_one_turn = row_blocks == row_tiles;
  launch(queue, "moe.router", router_kernel, {blocks, kGemmThreads}, op, scores,
         has_one_turn ? queue.counters(row_tiles) : nullptr);
  if (has_one_turn) return;
  const LaunchConfig config{
      .blocks = dim3(ceil_div(rows, kTopKWarps)), .threads = kTopKWarps * kWarpSize, .starts_early = false};
  launch(queue, "moe.top_k", top_k_kernel, config, op, scores);
}

}  // namespace fresco::cuda
