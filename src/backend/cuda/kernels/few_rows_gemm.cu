// GEMMs of at most `kFewRows` tokens, as autoregressive steps have them. They are bound by memory and by latency.
//
// Each weight is used once, so it goes straight from global memory into registers. The tokens are one N tile, and are
// read as they lie, without packing. A block takes a single warp tile, and its warps split K. Even a small matrix then
// makes enough loads to keep the memory bus busy.
//
//             K tile 0   K tile 1   K tile 2   K tile 3   K tile 4
//            +----------+----------+----------+----------+----------+--
//   16 rows  |  warp 0  |  warp 1  |  warp 2  |  warp 3  |  warp 0  |     The warps' sums meet in shared memory.
//            +----------+----------+----------+----------+----------+--
//
// For the MoE nothing is sorted: each choice of an expert is a GEMM of one token. The shared expert joins the launch.
#include <algorithm>

#include "backend/cuda/device/epilogue.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kMinWarps = 4;
constexpr int kMaxWarps = 16;
constexpr int kMaxThreads = kMaxWarps * kWarpSize;
constexpr int kBlocksPerSm = 2;
static_assert(kFewRows == kMmaN, "The tokens are one N tile.");

int threads_for(int columns) {
  constexpr int kKTilesPerWarp = 6;
  return std::clamp(columns / kKTileColumns / kKTilesPerWarp, kMinWarps, kMaxWarps) * kWarpSize;
}

/// The token that this lane's quad supplies to the B operand. Quads that have none repeat the last.
__device__ int own_token(int tokens) { return min(lane_index() / kQuadLanes, tokens - 1); }

/// Only the first warp gets the result.
__device__ Accumulator sum_over_warps(Accumulator sum) {
  alignas(16) __shared__ Accumulator partials[kMaxWarps][kWarpSize];
  static_assert(kBlocksPerSm * sizeof partials <= kPortableSharedBytes);
  partials[warp_index()][lane_index()] = sum;
  __syncthreads();
  for (int warp = 1; warp_index() == 0 && warp < warp_count(); ++warp) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum.values[i] += partials[warp][lane_index()].values[i];
  }
  return sum;
}

/// Multiplies this warp's K tiles of a warp tile.
template <Format F>
__device__ Accumulator accumulate(const Gemm& gemm, int block_tile, int warp_tile, const Bf16* token) {
  Accumulator sum{};
#pragma unroll 3
  for (int k_tile = warp_index(); k_tile < gemm.k_tiles(); k_tile += warp_count()) {
    WeightFragments<F> a;
    dequantise_warp_tile<F>(gemm.block_tile(block_tile) + k_tile * gemm.k_tile_bytes, gemm.scale_groups, warp_tile, a);
    const ColumnRun run = reinterpret_cast<const ColumnRun*>(token)[kRunsPerKTile * k_tile + lane_index() % kQuadLanes];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 b = pair_columns(i == 0 ? run.low : run.high);
      mma_bf16(sum, a[2 * i], b.x, b.y);
      mma_bf16(sum, a[2 * i + 1], b.z, b.w);
    }
  }
  return sum;
}

/// The whole block's work. `index` counts the warp tiles of one expert.
__device__ void compute_warp_tile(const Gemm& gemm, const TokenTile& tile, int index, const Bf16* in) {
  const int block_tile = tile.expert * gemm.block_tiles + index / kWarpTilesPerBlockTile;
  const int warp_tile = index % kWarpTilesPerBlockTile;
  const Bf16* token = in + area(own_token(tile.tokens), gemm.in.columns);
  const float* row_scales = gemm.row_scales != nullptr ? gemm.row_scales + block_tile * kBlockTileRows : nullptr;
  if (row_scales != nullptr) prefetch_to_l2(row_scales + warp_tile * kWarpTileRows + lane_index() % kWarpTileRows);

  Accumulator sums[1];
  switch (gemm.format) {
    case Format::bf16:
      sums[0] = accumulate<Format::bf16>(gemm, block_tile, warp_tile, token);
      break;
    case Format::affine3:
      sums[0] = accumulate<Format::affine3>(gemm, block_tile, warp_tile, token);
      break;
    case Format::affine4:
      sums[0] = accumulate<Format::affine4>(gemm, block_tile, warp_tile, token);
      break;
    case Format::affine8:
      sums[0] = accumulate<Format::affine8>(gemm, block_tile, warp_tile, token);
      break;
    case Format::nvfp4:
      sums[0] = accumulate<Format::nvfp4>(gemm, block_tile, warp_tile, token);
      break;
    case Format::fp8:  // The tokens are never quantised here, so FP8 weights are always widened.
    case Format::fp8_as_bf16:
      sums[0] = accumulate<Format::fp8_as_bf16>(gemm, block_tile, warp_tile, token);
      break;
  }
  sums[0] = sum_over_warps(sums[0]);
  if (warp_index() > 0) return;
  store_warp_tile(gemm, tile, index / kWarpTilesPerBlockTile, warp_tile, {.row_scales = row_scales}, sums);
}

/// Reports how many rows chose each expert, as the MoE dispatch does for larger batches.
__device__ void count_loads(const Experts& op) {
  for (int expert = thread_index(); expert < op.experts; expert += thread_count()) {
    int load = 0;
    for (int choice = 0; choice < op.batch.shape.rows * op.top_k; ++choice) {
      load += op.choices[choice].expert == op.first_expert + expert ? 1 : 0;
    }
    op.loads[expert] = load;
  }
}

/// The grid has a block for each warp tile of the dense matrix, and then for each warp tile of each choice's expert.
__global__ void __launch_bounds__(kMaxThreads, kBlocksPerSm)
    few_rows_kernel(const __grid_constant__ FewRowsGemm dense, const __grid_constant__ FewRowsGemm routed,
                    const Experts op) {
  const int routed_index = block_x() - dense.gemm.block_tiles * kWarpTilesPerBlockTile;
  if (routed_index < 0) {
    // A warp tile is not contiguous, so the blocks prefetch equal parts of the matrix for each other.
    const int bytes = dense.gemm.k_tiles() * dense.gemm.k_tile_bytes / kWarpTilesPerBlockTile;
    prefetch_range_to_l2(dense.gemm.weights + area(block_x(), bytes), bytes);
  }
  await_inputs();

  TokenTile tile{.expert = 0, .first_token = 0, .tokens = dense.gemm.token_tiles.tokens};
  const Bf16* in = dense.in;
  int warp_tile = block_x();
  if (routed_index >= 0) {
    const bool is_gate_up = routed.gemm.epilogue == Epilogue::geglu;
    if (routed_index == 0 && is_gate_up) count_loads(op);
    const int expert_warp_tiles = routed.gemm.block_tiles * kWarpTilesPerBlockTile;
    const int choice = routed_index / expert_warp_tiles;
    if (!op.holds(op.choices[choice].expert)) return;
    tile = {.expert = op.choices[choice].expert - op.first_expert, .first_token = choice, .tokens = 1};
    // The first GEMM reads the row that made the choice, and the second reads what the first wrote for the choice.
    in = routed.in + area(is_gate_up ? choice / op.top_k : choice, routed.gemm.in.columns);
    warp_tile = routed_index % expert_warp_tiles;
  }
  compute_warp_tile(routed_index < 0 ? dense.gemm : routed.gemm, tile, warp_tile, in);
}

/// For row-major FP8 weights and tokens. The grid has a block for each 16 rows. A lane loads 16 neighbouring columns,
/// which is not the order that mma expects, but both operands are permuted alike and so the sums are right.
__global__ void __launch_bounds__(kMaxThreads, kBlocksPerSm) few_rows_fp8_kernel(const Linear op) {
  const int columns = op.weight.columns;
  const int upper_row = block_x() * kWarpTileRows + lane_index() / kQuadLanes;
  prefetch_range_to_l2(op.weight.data + area(block_x() * kWarpTileRows, columns), kWarpTileRows * columns);
  const float row_scales[]{op.weight.fp8_scales[upper_row], op.weight.fp8_scales[upper_row + kMmaHalfM]};
  await_inputs();

  const auto first_run = [&](const void* matrix, int row) {
    return static_cast<const uint4*>(matrix) + area(row, columns / kRunColumns) + lane_index() % kQuadLanes;
  };
  const uint4* token_runs = first_run(op.fp8_in.codes, own_token(op.rows));
  Accumulator sum{};
#pragma unroll 3
  for (int k_tile = warp_index(); k_tile < columns / kKTileColumns; k_tile += warp_count()) {
    const uint4 upper = first_run(op.weight.data, upper_row)[kRunsPerKTile * k_tile];
    const uint4 lower = first_run(op.weight.data, upper_row + kMmaHalfM)[kRunsPerKTile * k_tile];
    const uint4 b = token_runs[kRunsPerKTile * k_tile];
    mma_e4m3(sum, {{upper.x, lower.x, upper.y, lower.y}}, b.x, b.y);
    mma_e4m3(sum, {{upper.z, lower.z, upper.w, lower.w}}, b.z, b.w);
  }
  sum = sum_over_warps(sum);

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int half = i / 2;
    const int token = lane_index() % kQuadLanes * 2 + i % 2;
    if (warp_index() > 0 || token >= op.rows) continue;
    const float scale = op.unscaled ? 1 : row_scales[half] * op.fp8_in.scales[token];
    op.out[area(token, op.weight.rows) + upper_row + half * kMmaHalfM] = sum.values[i] * scale;
  }
}

}  // namespace

void few_rows_gemm(Queue& queue, const char* name, const FewRowsGemm& dense, const FewRowsGemm& routed,
                   const Experts& op) {
  const int choices = op.batch.shape.rows * op.top_k;
  const int block_tiles = dense.gemm.block_tiles + choices * routed.gemm.block_tiles;
  const int threads = threads_for((op.top_k > 0 ? routed : dense).gemm.in.columns);
  launch(queue, name, few_rows_kernel, {dim3(block_tiles * kWarpTilesPerBlockTile), threads}, dense, routed, op);
}

void few_rows_fp8_gemm(Queue& queue, const Linear& op) {
  const dim3 blocks(op.weight.rows / kWarpTileRows);
  launch(queue, op.name, few_rows_fp8_kernel, {blocks, threads_for(op.weight.columns)}, op);
}

}  // namespace fresco::cuda
