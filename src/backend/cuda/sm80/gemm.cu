// The dense and grouped GEMM on mma.sync, for every format. launch/gemm.h gives the shapes. Dequantisation, the scales,
// GeGLU and the MoE's unsorting are fused.
//
// A block takes one block tile and one token tile, at the narrowest of four widths that holds its tokens:
//
//                         K tile, 64 columns       16 to 64 tokens
//                        +------------------+     +---------------+
//   2 warp tiles, warp 0 |     weights,     |     |               |
//   2 warp tiles, warp 1 |   dequantised    | ->  | accumulators, |
//   2 warp tiles, warp 2 |   in registers   |     |   128 rows    |
//   2 warp tiles, warp 3 |                  |     |               |
//                        +------------------+     +---------------+
//
// A canvas gives an expert about 24 tokens, so the grouped GEMM is bound by memory. A cp.async pipeline of four stages,
// each of one K tile, keeps the bus busy. Dequantisation leaves few issue slots to spare, so the main loop computes no
// addresses and only advances its pointers.
//
// A dense matrix may have too few block tiles to fill the card. Its blocks then have up to three K slices. A slice is
// four warps with a pipeline of their own. The slices take the K tiles in turn, and add up their sums at the end.
#include <algorithm>

#include "backend/cuda/device/epilogue.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm80/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kSliceWarps = 4;
constexpr int kSliceThreads = kSliceWarps * kWarpSize;
constexpr int kTilesPerWarp = kWarpTilesPerBlockTile / kSliceWarps;
constexpr int kStages = 4;
/// One ldmatrix loads two N tiles, so the widths are multiples of this.
constexpr int kWidthStep = 2 * kMmaN;

// The slices on an SM share its registers. A dense GEMM's wide tiles need more registers, while a grouped GEMM needs
// more loads in flight. Its blocks have one slice each.
constexpr int kMaxDenseSlices = 3;
constexpr int kGroupedBlocksPerSm = 4;

using Sums = Accumulator[kTilesPerWarp][kMaxTileTokens / kMmaN];
using Weights = WeightFragments<Format::bf16>[kTilesPerWarp];
static_assert(kRegistersOf<Sums> + kRegistersOf<Weights> < register_budget(kSliceThreads, kGroupedBlocksPerSm));
static_assert(kMaxDenseSlices <= kNamedBarriers, "Each slice has a barrier.");
static_assert((kStages & (kStages - 1)) == 0, "A mask finds a step's stage.");

struct KSlice {
  int index;
  int count;
};

/// [slice][stage]. A stage holds the tokens of one K tile, and then its weights.
__device__ std::byte* pipelines() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

/// A slice starts to copy a range whose size lies between `LeastBytes` and `MostBytes`. Both addresses, and
/// `remaining_bytes`, count from the thread's own first chunk.
template <int LeastBytes, int MostBytes>
__device__ void copy_range(std::uint32_t shared, const std::byte* global, int remaining_bytes) {
  constexpr int kRoundBytes = kChunkBytes * kSliceThreads;
#pragma unroll
  for (int at = 0; at < MostBytes; at += kRoundBytes) {
    const bool always_exists = at + kRoundBytes <= LeastBytes;
    if (always_exists || at < remaining_bytes) copy_async(shared + at, global + at);
  }
}

template <Format F, int Width>
__device__ void multiply_k_tile(const std::byte* stage, int scale_groups, Sums& sums) {
  const std::byte* weights = stage + Width * kTokenBytes<F>;
  WeightFragments<F> a[kTilesPerWarp];
#pragma unroll
  for (int i = 0; i < kTilesPerWarp; ++i) {
    const int warp_tile = warp_index() % kSliceWarps * kTilesPerWarp + i;
    dequantise_warp_tile<F>(weights, scale_groups, warp_tile, a[i]);
  }

  const LdmatrixPlace own = place_in_nk();
#pragma unroll
  for (int step = 0; step < kMmaSteps<F>; ++step) {
    const int chunk = 2 * step + own.column / kChunkBf16;
    const std::byte* first = stage + own.row * kTokenBytes<F> + swizzled_chunk_offset(chunk, own.row, F == Format::fp8);
#pragma unroll
    for (int token = 0; token < Width; token += kWidthStep) {
      const Fragment b = ldmatrix(first + token * kTokenBytes<F>);
#pragma unroll
      for (int i = 0; i < kTilesPerWarp; ++i) {
        if constexpr (F == Format::fp8) {
          mma_e4m3(&sums[i][token / kMmaN], a[i][step], b);
        } else {
          mma_bf16(&sums[i][token / kMmaN], a[i][step], b);
        }
      }
    }
  }
}

/// Multiplies the slice's K tiles. Past the tile's last token a stage holds stale data, whose sums are never stored.
template <Format F, int Width, bool Dense>
__device__ void main_loop(const Gemm& gemm, const TokenTile& tile, int block_tile, KSlice slice, Sums& sums) {
  constexpr int kMostTokenBytes = Width * kTokenBytes<F>;
  constexpr int kLeastTokenBytes = (Width - kWidthStep) * kTokenBytes<F>;
  // The size of a K tile depends on its quantisation groups, of which the smallest have 16 columns.
  constexpr Encoding kLargest = F == Format::bf16 ? kBf16 : affine(kCodeBits<F>, kRunColumns);
  constexpr int kLeastWeightBytes = k_tile_code_bytes(kLargest);
  constexpr int kMostWeightBytes = k_tile_bytes(kLargest);
  static_assert(kStages * (kMostTokenBytes + kMostWeightBytes) <= kPortableSharedBytes, "One slice always fits.");
  static_assert(kStages * (kMostTokenBytes + kLeastWeightBytes) >= kBlockTileRows * Width * sizeof(float),
                "A slice's pipeline can hold its sums for `reduce_slices`.");

  const int own_byte = kChunkBytes * (thread_index() % kSliceThreads);
  const int stage_bytes = kMostTokenBytes + gemm.k_tile_bytes;
  const int steps = ceil_div(gemm.k_tiles() - slice.index, slice.count);
  const std::byte* weights = gemm.block_tile(block_tile) + slice.index * gemm.k_tile_bytes + own_byte;
  const std::byte* tokens = gemm.in.at(slice.index, tile.first_token) + own_byte;
  const auto stage_offset = [&](int step) {
    const int stage = step & (kStages - 1);
    return prevent_hoisting((slice.index * kStages + stage) * stage_bytes);
  };
  const auto prefetch = [&](int step) {
    if (step < steps) {
      const auto base = static_cast<int>(shared_address(pipelines()));
      const std::uint32_t to = prevent_hoisting(base + stage_offset(step) + own_byte);
      copy_range<kLeastWeightBytes, kMostWeightBytes>(to + kMostTokenBytes, weights, gemm.k_tile_bytes - own_byte);
      copy_range<kLeastTokenBytes, kMostTokenBytes>(to, tokens, tile.tokens * kTokenBytes<F> - own_byte);
    }
    weights += slice.count * gemm.k_tile_bytes;
    tokens += area(gemm.in.capacity, slice.count * kTokenBytes<F>);
    commit_copies();
  };

#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) prefetch(step);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_committed_copies<kStages - 2>();
    sync_named_barrier(slice.index, kSliceThreads);
    // A grouped GEMM is bound by memory, so it loads first. A dense one is bound by the tensor cores.
    if (!Dense) prefetch(step + kStages - 1);
    multiply_k_tile<F, Width>(pipelines() + stage_offset(step), gemm.scale_groups, sums);
    if (Dense) prefetch(step + kStages - 1);
  }
}

/// Adds the sums of all slices to those of the first. They pass through the pipelines, which are idle by now.
__device__ void reduce_slices(KSlice slice, int tokens, Sums& sums) {
  // [accumulator][slice, without the first][thread]
  float4* partials = reinterpret_cast<float4*>(pipelines()) + thread_index() % kSliceThreads;
  const auto for_each_accumulator = [&](int of_slice, auto visit) {
#pragma unroll
    for (int i = 0; i < kTilesPerWarp * kMaxTileTokens / kMmaN; ++i) {
      const int warp_tile = i % kTilesPerWarp;
      const int n_tile = i / kTilesPerWarp;
      if (n_tile * kMmaN >= tokens) continue;
      visit(sums[warp_tile][n_tile].values, partials[(i * (slice.count - 1) + of_slice - 1) * kSliceThreads]);
    }
  };
  const auto send = [](const float* own, float4& partial) { memcpy(&partial, own, sizeof partial); };
  const auto add = [](float* own, float4 partial) {
    const float4 sum = partial + float4{own[0], own[1], own[2], own[3]};
    memcpy(own, &sum, sizeof sum);
  };

  __syncthreads();
  if (slice.index > 0) for_each_accumulator(slice.index, send);
  __syncthreads();
  for (int other = 1; slice.index == 0 && other < slice.count; ++other) for_each_accumulator(other, add);
}

template <class T>
__device__ const T* offset_unless_null(const T* values, int offset) {
  return values != nullptr ? values + offset : nullptr;
}

/// The grid is [block tiles of one expert][token tiles].
template <Format F, bool Dense>
__global__ void __launch_bounds__((Dense ? kMaxDenseSlices : 1) * kSliceThreads, Dense ? 1 : kGroupedBlocksPerSm)
    gemm_kernel(const __grid_constant__ Gemm gemm) {
  await_inputs();
  if (block_y() >= gemm.token_tiles.count()) return;
  const KSlice slice = Dense ? KSlice{thread_index() / kSliceThreads, thread_count() / kSliceThreads} : KSlice{0, 1};
  const TokenTile tile = gemm.token_tiles[block_y()];
  const int block_tile = tile.expert * gemm.block_tiles + block_x();

  Sums sums{};
  switch (round_up(tile.tokens, kWidthStep)) {
    case 16:
      main_loop<F, 16, Dense>(gemm, tile, block_tile, slice, sums);
      break;
    case 32:
      main_loop<F, 32, Dense>(gemm, tile, block_tile, slice, sums);
      break;
    case 48:
      main_loop<F, 48, Dense>(gemm, tile, block_tile, slice, sums);
      break;
    default:
      main_loop<F, kMaxTileTokens, Dense>(gemm, tile, block_tile, slice, sums);
  }
  if (slice.count > 1) reduce_slices(slice, tile.tokens, sums);
  if (slice.index > 0) return;

  const EpilogueInputs inputs{.row_scales = offset_unless_null(gemm.row_scales, block_tile * kBlockTileRows),
                              .token_scales = offset_unless_null(gemm.in.scales, tile.first_token),
                              .out_indices = offset_unless_null(gemm.out_indices, tile.first_token)};
#pragma unroll
  for (int i = 0; i < kTilesPerWarp; ++i) {
    store_warp_tile(gemm, tile, block_x(), warp_index() * kTilesPerWarp + i, inputs, sums[i]);
  }
}

using Kernel = void (*)(Gemm);

template <bool Dense>
Kernel kernel_for(Format format) {
  switch (format) {
    case Format::bf16:
      return gemm_kernel<Format::bf16, Dense>;
    case Format::fp8:
      return gemm_kernel<Format::fp8, Dense>;
    case Format::fp8_as_bf16:
      return gemm_kernel<Format::fp8_as_bf16, Dense>;
    case Format::affine3:
      return gemm_kernel<Format::affine3, Dense>;
    case Format::affine4:
      return gemm_kernel<Format::affine4, Dense>;
    case Format::affine8:
      return gemm_kernel<Format::affine8, Dense>;
    case Format::nvfp4:
      return gemm_kernel<Format::nvfp4, Dense>;
  }
  __builtin_unreachable();
}

/// As many slices as still let all blocks run at once, and leave each enough K tiles to pay for filling its pipeline.
int dense_slices(const Queue& queue, const Gemm& gemm, int pipeline_bytes) {
  constexpr int kLeastKTilesPerSlice = 30;
  const int slices_per_sm = std::min(kMaxDenseSlices, max_shared_bytes() / pipeline_bytes);
  const int blocks = gemm.block_tiles * gemm.token_tiles.max_count;
  const int that_fit = slices_per_sm * queue.sm_count() / std::max(blocks, queue.sm_count());
  const int that_pay = gemm.k_tiles() / kLeastKTilesPerSlice;
  return std::max(1, std::min(that_fit, that_pay));
}

}  // namespace

void run_gemm(Queue& queue, const char* name, const Gemm& gemm) {
  const bool dense = !gemm.token_tiles.is_grouped();
  const int stage_bytes = gemm.k_tile_bytes + gemm.token_tiles.tile_tokens * gemm.in.token_bytes();
  const int pipeline_bytes = kStages * stage_bytes;
  const int slices = dense ? dense_slices(queue, gemm, pipeline_bytes) : 1;
  const Kernel kernel = dense ? kernel_for<true>(gemm.format) : kernel_for<false>(gemm.format);
  const dim3 blocks(gemm.block_tiles, gemm.token_tiles.max_count);
  launch(queue, name, kernel, {blocks, slices * kSliceThreads, slices * pipeline_bytes}, gemm);
}

int compiled_capability() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, gemm_kernel<Format::fp8, false>), "looking for this card's kernels");
  return attributes.ptxVersion;
}

}  // namespace fresco::cuda::sm80
