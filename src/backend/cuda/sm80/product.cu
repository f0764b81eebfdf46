// Tiled weights times tokens, on mma.sync, for every encoding.
//
// A canvas gives an expert about 24 tokens, so the job is to stream each touched weight once, and speed is bound by
// memory. The weights are therefore the tensor cores' tall operand, decoded in registers: a block takes one band and
// up to 64 tokens, and skips tokens 16 at a time. A ring of asynchronous copies keeps the bus busy.
#include "backend/cuda/sm80/kernels.h"
#include "backend/cuda/sm80/operand.cuh"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpStrips = kBandRows / kStripRows / kWarps;
constexpr int kStages = 4;

using Sums = Accumulator[kWarpStrips][kTileTokens / 8];

__device__ void copy_range(std::byte* shared, const std::byte* global, int bytes) {
#pragma unroll 4
  for (int at = 16 * thread_index(); at < bytes; at += 16 * kThreads) copy_async(shared + at, global + at);
}

template <Format F>
__device__ void multiply_tile(const std::byte* weights, int groups, const std::byte* operand, int tokens, Sums& sums) {
  Fragment left[kWarpStrips][kSteps<F>];
#pragma unroll
  for (int i = 0; i < kWarpStrips; ++i) decode_strip<F>(weights, groups, warp_index() * kWarpStrips + i, left[i]);
  const int2 lane = across_then_down(lane_index());
#pragma unroll
  for (int token = 0; token < kTileTokens; token += 16) {
    if (token >= tokens) break;
#pragma unroll
    for (int step = 0; step < kSteps<F>; ++step) {
      const Fragment right = load_matrices(operand + (token + lane.y) * 32 * kSteps<F> +
                                           chunk_offset(2 * step + lane.x / kChunk, lane.y, F == Format::fp8));
#pragma unroll
      for (int i = 0; i < kWarpStrips; ++i) {
        if constexpr (F == Format::fp8) {
          multiply_add_e4m3(&sums[i][token / 8], left[i][step], right);
        } else {
          multiply_add(&sums[i][token / 8], left[i][step], right);
        }
      }
    }
  }
}

__host__ __device__ int stage_bytes(const Product& product) {
  return product.tile_bytes + product.tiles.size * product.in.row_bytes();
}

/// Blocks: bands, tiles of tokens. Slots that are not loaded only reach sums that are never stored.
template <Format F>
__global__ void __launch_bounds__(kThreads) product_kernel(const Product product) {
  extern __shared__ uint4 memory[];
  await_inputs();
  if (block_y() >= product.tiles.count()) return;
  const TokenTile tile = product.tiles[block_y()];
  const int band = tile.expert * product.bands + block_x();
  const auto stage = [&](int step) {
    return reinterpret_cast<std::byte*>(memory) + step % kStages * stage_bytes(product);
  };
  const auto prefetch = [&](int step) {
    if (step < product.depth()) {
      copy_range(stage(step), product.band(band) + step * product.tile_bytes, product.tile_bytes);
      copy_range(stage(step) + product.tile_bytes, product.in.at(step, tile.first_slot), tile.tokens * 32 * kSteps<F>);
    }
    commit_copies();
  };
  for (int step = 0; step < kStages - 1; ++step) prefetch(step);
  Sums sums{};
  for (int step = 0; step < product.depth(); ++step) {
    await_copies<kStages - 2>();
    prefetch(step + kStages - 1);
    multiply_tile<F>(stage(step), product.groups, stage(step) + product.tile_bytes, tile.tokens, sums);
  }

  const auto from = [](const auto* values, int first) { return values != nullptr ? values + first : nullptr; };
  const Margins margins{from(product.row_scales, band * kBandRows), from(product.in.scales, tile.first_slot),
                        from(product.out_rows, tile.first_slot)};
#pragma unroll
  for (int i = 0; i < kWarpStrips; ++i)
    store_strip(product, tile, block_x(), warp_index() * kWarpStrips + i, margins, sums[i]);
}

}  // namespace

void multiply(Queue& queue, const char* name, const Product& product) {
  constexpr std::array kKernels{product_kernel<Format::bf16>,        product_kernel<Format::fp8>,
                                product_kernel<Format::fp8_as_bf16>, product_kernel<Format::affine3>,
                                product_kernel<Format::affine4>,     product_kernel<Format::affine8>,
                                product_kernel<Format::nvfp4>};
  launch(queue, name, kKernels[static_cast<int>(product.format)],
         {dim3(product.bands, product.tiles.most), kThreads, kStages * stage_bytes(product)}, product);
}

int compiled_capability() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, product_kernel<Format::fp8>), "looking for this card's kernels");
  return attributes.ptxVersion;
}

}  // namespace fresco::cuda::sm80
