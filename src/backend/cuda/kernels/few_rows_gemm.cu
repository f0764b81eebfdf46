// Weights times at most `kFewRows` tokens, as autoregressive steps have them. Speed is bound by memory and by latency.
//
// Each weight is used once, so it goes straight into registers, and tokens are read as they lie, without an operand. A
// block takes one strip, and its warps share out the depth, so that even a small matrix keeps the whole bus busy.
// Nothing is sorted: each choice of an expert is a product of its own.
#include <algorithm>

#include "backend/cuda/device/pack_tokens.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kMaxWarps = 16;
constexpr int kBandStrips = kBandRows / kStripRows;
static_assert(kFewRows == 8, "the width of an accumulator");

int threads_for(int columns) { return std::clamp(columns / kTileColumns / 6, 4, kMaxWarps) * kWarpSize; }

/// Only the first warp gets the result.
__device__ Accumulator sum_over_warps(Accumulator sum) {
  alignas(16) __shared__ Accumulator partials[kMaxWarps][kWarpSize];
  partials[warp_index()][lane_index()] = sum;
  __syncthreads();
  for (int warp = 1; warp_index() == 0 && warp < thread_count() / kWarpSize; ++warp) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum.values[i] += partials[warp][lane_index()].values[i];
  }
  return sum;
}

/// `token` is the row that this lane's group of four reads.
template <Format F>
__device__ Accumulator multiply_strip(const Product& product, int band, int strip, const Bf16* token) {
  Accumulator sum{};
#pragma unroll 3
  for (int tile = warp_index(); tile < product.depth(); tile += thread_count() / kWarpSize) {
    Fragment left[kSteps<F>];
    decode_strip<F>(product.band(band) + tile * product.tile_bytes, product.groups, strip, left);
    const Unit unit = reinterpret_cast<const Unit*>(token)[4 * tile + lane_index() % 4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 right = pair_columns(half == 0 ? unit.low : unit.high);
      multiply_add(sum, left[2 * half], right.x, right.y);
      multiply_add(sum, left[2 * half + 1], right.z, right.w);
    }
  }
  return sum;
}

/// `index` counts the strips of one expert.
__device__ void take_strip(const Product& product, const TokenTile& tile, int index, const Bf16* in) {
  const int band = tile.expert * product.bands + index / kBandStrips;
  const int strip = index % kBandStrips;
  const Bf16* token = in + area(min(lane_index() / 4, tile.tokens - 1), product.in.columns);
  const float* row_scales = product.row_scales != nullptr ? product.row_scales + band * kBandRows : nullptr;
  if (row_scales != nullptr)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row_scales + strip * kStripRows + lane_index() % kStripRows));
  Accumulator sums[1];
  switch (product.format) {
      // clang-format off
    case Format::bf16: sums[0] = multiply_strip<Format::bf16>(product, band, strip, token); break;
    case Format::affine3: sums[0] = multiply_strip<Format::affine3>(product, band, strip, token); break;
    case Format::affine4: sums[0] = multiply_strip<Format::affine4>(product, band, strip, token); break;
    case Format::affine8: sums[0] = multiply_strip<Format::affine8>(product, band, strip, token); break;
    case Format::nvfp4: sums[0] = multiply_strip<Format::nvfp4>(product, band, strip, token); break;
    default: sums[0] = multiply_strip<Format::fp8_as_bf16>(product, band, strip, token);
      // clang-format on
  }
  sums[0] = sum_over_warps(sums[0]);
  if (warp_index() == 0) store_strip(product, tile, index / kBandStrips, strip, {row_scales}, sums);
}

__device__ void count_loads(const Experts& op) {
  for (int expert = thread_index(); expert < op.experts; expert += thread_count()) {
    int load = 0;
    for (int i = 0; i < op.batch.shape.rows * op.top_k; ++i)
      load += op.choices[i].expert == op.first_expert + expert ? 1 : 0;
    op.loads[expert] = load;
  }
}

/// Blocks: the dense matrix's strips, and then each choice's.
__global__ void __launch_bounds__(kMaxWarps* kWarpSize, 2)
    few_tiled_kernel(const __grid_constant__ FewRows dense, const __grid_constant__ FewRows routed, const Experts op) {
  const int index = block_x() - dense.product.bands * kBandStrips;
  if (index < 0) {
    const int bytes = dense.product.depth() * dense.product.tile_bytes / kBandStrips;
    prefetch_range(dense.product.weights + area(block_x(), bytes), bytes);
  }
  await_inputs();
  TokenTile tile{0, 0, dense.product.tiles.rows};
  const Bf16* in = dense.in;
  int strip = block_x();
  if (index >= 0) {
    const bool first_product = routed.product.result == Result::gated;
    if (index == 0 && first_product) count_loads(op);
    const int choice = index / (routed.product.bands * kBandStrips);
    if (!op.holds(op.choices[choice].expert)) return;
    tile = {op.choices[choice].expert - op.first_expert, choice, 1};
    in = routed.in + area(first_product ? choice / op.top_k : choice, routed.product.in.columns);
    strip = index % (routed.product.bands * kBandStrips);
  }
  take_strip(index < 0 ? dense.product : routed.product, tile, strip, in);
}

/// Blocks: strips. Both operands order their columns alike, so the order does not matter.
__global__ void __launch_bounds__(kMaxWarps* kWarpSize, 2) few_fp8_kernel(const Linear op) {
  const int columns = op.weight.columns;
  const int output = block_x() * kStripRows + lane_index() / 4;
  prefetch_range(op.weight.data + area(block_x() * kStripRows, columns), kStripRows * columns);
  const float scales[]{op.weight.fp8_scales[output], op.weight.fp8_scales[output + 8]};
  await_inputs();
  const auto row = [&](const void* matrix, int index) {
    return static_cast<const uint4*>(matrix) + area(index, columns / 16) + lane_index() % 4;
  };
  const uint4* token = row(op.fp8_in.codes, min(lane_index() / 4, op.rows - 1));
  Accumulator sum{};
#pragma unroll 3
  for (int tile = warp_index(); tile < columns / kTileColumns; tile += thread_count() / kWarpSize) {
    const uint4 upper = row(op.weight.data, output)[4 * tile];
    const uint4 lower = row(op.weight.data, output + 8)[4 * tile];
    const uint4 right = token[4 * tile];
    multiply_add_e4m3(sum, {{upper.x, lower.x, upper.y, lower.y}}, right.x, right.y);
    multiply_add_e4m3(sum, {{upper.z, lower.z, upper.w, lower.w}}, right.z, right.w);
  }
  sum = sum_over_warps(sum);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int index = lane_index() % 4 * 2 + i % 2;
    if (warp_index() > 0 || index >= op.rows) continue;
    op.out[area(index, op.weight.rows) + output + i / 2 * 8] =
        sum.values[i] * (op.unscaled ? 1 : scales[i / 2] * op.fp8_in.scales[index]);
  }
}

}  // namespace

void multiply_few(Queue& queue, const char* name, const FewRows& dense, const FewRows& routed, const Experts& op) {
  const int bands = dense.product.bands + op.batch.shape.rows * op.top_k * routed.product.bands;
  launch(queue, name, few_tiled_kernel,
         {dim3(bands * kBandStrips), threads_for((op.top_k > 0 ? routed : dense).product.in.columns)}, dense, routed,
         op);
}

void multiply_few_fp8(Queue& queue, const Linear& op) {
  launch(queue, op.name, few_fp8_kernel, {dim3(op.weight.rows / kStripRows), threads_for(op.weight.columns)}, op);
}

}  // namespace fresco::cuda::sm80
