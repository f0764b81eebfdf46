// The dense and grouped GEMM on mma.sync, for every format. launch/gemm.h gives the shapes. The gather of an expert's
// tokens, dequantisation, the scales and GeGLU are fused.
//
// A block takes one block tile and one token tile, at the narrowest of four widths that holds its tokens:
//
//                         K tile                   16 to 64 tokens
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
// That changes the order of a sum, so the number of slices follows from the matrix alone.
#include <algorithm>

#include "backend/cuda/device/epilogue.cuh"
#include "backend/cuda/device/locate.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm80/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kSliceWarps = 4;
constexpr int kSliceThreads = kSliceWarps * kWarpSize;
constexpr int kTilesPerWarp = kWarpTilesPerBlockTile / kSliceWarps;
constexpr int kStages = 4;
constexpr int kMaxTileTokens = 64;
/// One ldmatrix loads two N tiles, so the widths are multiples of this.
constexpr int kWidthStep = 2 * kMmaN;

// The slices on an SM share its registers. A dense GEMM's wide tiles need more registers, while a grouped GEMM needs
// more loads in flight. Its blocks have one slice each.
constexpr int kMaxDenseSlices = 3;
constexpr int kGroupedBlocksPerSm = 4;

using Sums = Accumulator[kTilesPerWarp][kMaxTileTokens / kMmaN];
using Weights = WeightFragments[kTilesPerWarp];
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

/// Where a tile's token lies in the input.
__device__ int in_row(const Gemm& gemm, const TokenTile& tile, int token) {
  return gemm.lists.is_grouped() ? gemm.in_rows(tile)[token] : tile.first + token;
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

template <Format F, bool SmallGroups>
__device__ void load_warp_tile(const std::byte* k_tile, const Scaling& scaling, int warp_tile, WeightFragments& a) {
  if constexpr (needs_dequantising(F)) {
    using Stored = StoredWeights<F, SmallGroups>;
    Stored stored;
    stored.load(scaling, Stored::Place::of(scaling, warp_tile) + shared_address(k_tile));
    stored.dequantise(scaling, a);
  } else {
    const LdmatrixPlace own = place_in_kn();  // An A operand is loaded as a transposed B operand is.
#pragma unroll
    for (int step = 0; step < kMmaSteps; ++step) {
      a[step] =
          ldmatrix(k_tile + swizzled_offset(warp_tile * kWarpTileRows + own.row, 2 * step + own.column / kChunkBf16));
    }
  }
}

template <Format F, bool SmallGroups, int Width>
__device__ void multiply_k_tile(const std::byte* stage, const Scaling& scaling, Sums& sums) {
  const std::byte* weights = stage + Width * kKTileTokenBytes;
  WeightFragments a[kTilesPerWarp];
#pragma unroll
  for (int i = 0; i < kTilesPerWarp; ++i) {
    const int warp_tile = warp_index() % kSliceWarps * kTilesPerWarp + i;
    load_warp_tile<F, SmallGroups>(weights, scaling, warp_tile, a[i]);
  }

  const LdmatrixPlace own = place_in_nk();
#pragma unroll
  for (int step = 0; step < kMmaSteps; ++step) {
    const int chunk = 2 * step + own.column / kChunkBf16;
    const std::byte* first = stage + swizzled_offset(own.row, chunk);
#pragma unroll
    for (int token = 0; token < Width; token += kWidthStep) {
      const Fragment b = ldmatrix(first + token * kKTileTokenBytes);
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
template <Format F, bool SmallGroups, int Width, bool Dense>
__device__ void main_loop(const Gemm& gemm, const TokenTile& tile, KSlice slice, Sums& sums) {
  constexpr int kMostTokenBytes = Width * kKTileTokenBytes;
  // The size of a K tile depends on its quantisation groups, of which the smallest have 16 columns.
  constexpr int kLeastWeightBytes = k_tile_code_bytes(kCodeBits<F>);
  constexpr int kMostScaleBytes = needs_dequantising(F) ? kBlockTileRows * kMmaSteps * sizeof(AffineGroup) : 0;
  constexpr int kMostWeightBytes = kLeastWeightBytes + kMostScaleBytes;
  static_assert(kStages * (kMostTokenBytes + kMostWeightBytes) <= kPortableSharedBytes, "One slice always fits.");
  static_assert(kStages * (kMostTokenBytes + kLeastWeightBytes) >= kBlockTileRows * Width * sizeof(float),
                "A slice's pipeline can hold its sums for `reduce_slices`.");

  const int own_byte = kChunkBytes * (thread_index() % kSliceThreads);
  const int stage_bytes = kMostTokenBytes + gemm.k_tile_bytes;
  const int steps = ceil_div(gemm.k_tiles - slice.index, slice.count);
  const std::byte* weights = gemm.block_tile(tile.expert, block_x()) + slice.index * gemm.k_tile_bytes + own_byte;

  // A thread copies the same chunk of one token in each round. Past the tile's end, it copies nothing.
  constexpr int kTokenChunks = kKTileTokenBytes / kChunkBytes;
  constexpr int kRoundTokens = kSliceThreads / kTokenChunks;
  const int own_token = thread_index() % kSliceThreads / kTokenChunks;
  const int own_chunk = thread_index() % kTokenChunks;
  const int token_byte = swizzled_offset(own_token, own_chunk) - own_byte;
  const std::byte* tokens = gemm.tokens() + slice.index * kKTileTokenBytes + own_chunk * kChunkBytes;
  int rows[Width / kRoundTokens];
#pragma unroll
  for (int round = 0; round < Width / kRoundTokens; ++round) {
    rows[round] = in_row(gemm, tile, min(own_token + round * kRoundTokens, tile.tokens - 1));
  }

  const auto stage_offset = [&](int step) {
    const int stage = step & (kStages - 1);
    return prevent_hoisting((slice.index * kStages + stage) * stage_bytes);
  };
  const auto prefetch = [&](int step) {
    if (step < steps) {
      const auto base = static_cast<int>(shared_address(pipelines()));
      const std::uint32_t to = prevent_hoisting(base + stage_offset(step) + own_byte);
      copy_range<kLeastWeightBytes, kMostWeightBytes>(to + kMostTokenBytes, weights, gemm.k_tile_bytes - own_byte);
#pragma unroll
      for (int round = 0; round < Width / kRoundTokens; ++round) {
        const std::byte* from = tokens + std::int64_t{prevent_hoisting(rows[round])} * gemm.token_bytes();
        const bool exists = (round + 1) * kRoundTokens < Width || own_token + round * kRoundTokens < tile.tokens;
        if (exists) copy_async(to + token_byte + round * kRoundTokens * kKTileTokenBytes, from);
      }
    }
    weights += slice.count * gemm.k_tile_bytes;
    tokens += slice.count * kKTileTokenBytes;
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
    multiply_k_tile<F, SmallGroups, Width>(pipelines() + stage_offset(step), gemm.scaling, sums);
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

/// A warp stores its sums straight from registers.
template <bool Gated>
__device__ void store_sums(const Gemm& gemm, const TokenTile& tile, const Sums& sums) {
  using Epilogue = LaneEpilogue<Gated>;
  const float* row_scales = gemm.block_tile_scales(tile.expert, block_x());
  const int first_warp_tile = warp_index() * kTilesPerWarp;
  static_assert(kTilesPerWarp == 2);
  const Epilogue epilogues[]{{gemm, row_scales, first_warp_tile}, {gemm, row_scales, first_warp_tile + 1}};

  // The lanes look up the tokens together, so that no store waits for a load of its own.
  int out_rows[kMaxTileTokens / kWarpSize];
  float token_scales[kMaxTileTokens / kWarpSize];
#pragma unroll
  for (int i = 0; i < kMaxTileTokens / kWarpSize; ++i) {
    const int token = min(i * kWarpSize + lane_index(), tile.tokens - 1);
    out_rows[i] = gemm.lists.is_grouped() ? gemm.out_rows(tile)[token] : tile.first + token;
    token_scales[i] = gemm.in.is_fp8() ? gemm.in.fp8_scales[in_row(gemm, tile, token)] : 1;
  }
#pragma unroll
  for (int n = 0; n < kMaxTileTokens / kMmaN; ++n) {
    if (n * kMmaN >= tile.tokens) break;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = n * kMmaN + lane_index() % kQuadLanes * 2 + i;
      const int row = __shfl_sync(kAllLanes, out_rows[n * kMmaN / kWarpSize], token);
      const float token_scale = __shfl_sync(kAllLanes, token_scales[n * kMmaN / kWarpSize], token);
      Bf16* out = gemm.out + area(row, gemm.outputs()) + block_x() * Epilogue::kBlockTileOutputs;
#pragma unroll
      for (int j = 0; j < kTilesPerWarp; ++j) {
        auto* place = reinterpret_cast<Epilogue::Result*>(out + epilogues[j].first_output());
        if (token < tile.tokens)
          *place = epilogues[j].result(sums[j][n].values[i] * token_scale, sums[j][n].values[2 + i] * token_scale);
      }
    }
  }
}

/// The grid is [block tiles of one expert][token tiles of all experts].
template <Format F, bool SmallGroups, bool Dense>
__global__ void __launch_bounds__((Dense ? kMaxDenseSlices : 1) * kSliceThreads, Dense ? 1 : kGroupedBlocksPerSm)
    gemm_kernel(const __grid_constant__ Gemm gemm, int dense_width) {
  await_inputs();
  const int width = Dense ? dense_width : kMaxTileTokens;
  const auto tiles_of = [&](int expert) { return ceil_div(gemm.lists.load(expert), width); };
  const auto [expert, index] = Dense ? Place{0, block_y()} : locate(block_y(), gemm.lists.experts, tiles_of);
  if (expert == gemm.lists.experts) return;
  const TokenTile tile{expert, index * width, min(width, gemm.lists.load(expert) - index * width)};
  const KSlice slice = Dense ? KSlice{thread_index() / kSliceThreads, thread_count() / kSliceThreads} : KSlice{0, 1};

  Sums sums{};
  switch (round_up(tile.tokens, kWidthStep)) {
    case 16:
      main_loop<F, SmallGroups, 16, Dense>(gemm, tile, slice, sums);
      break;
    case 32:
      main_loop<F, SmallGroups, 32, Dense>(gemm, tile, slice, sums);
      break;
    case 48:
      main_loop<F, SmallGroups, 48, Dense>(gemm, tile, slice, sums);
      break;
    default:
      main_loop<F, SmallGroups, kMaxTileTokens, Dense>(gemm, tile, slice, sums);
  }
  if (slice.count > 1) reduce_slices(slice, tile.tokens, sums);
  if (slice.index > 0) return;
  if (gemm.gated) {
    store_sums<true>(gemm, tile, sums);
  } else {
    store_sums<false>(gemm, tile, sums);
  }
}

using Kernel = void (*)(Gemm, int);

template <bool Dense>
Kernel kernel_for(const Gemm& gemm) {
  return with_format(gemm.format, [&]<Format F>() -> Kernel {
    return gemm.scaling.groups > (F == Format::table4 ? 2 : 1) ? gemm_kernel < F,
           needs_dequantising(F) && F != Format::fp8_as_bf16, Dense > : gemm_kernel<F, false, Dense>;
  });
}

int pipeline_bytes(const Gemm& gemm, int width) { return kStages * (gemm.k_tile_bytes + width * kKTileTokenBytes); }

/// Wider token tiles dequantise each weight less often, and narrower ones make more blocks to fill the card with.
int dense_width(const Queue& queue, const Gemm& gemm, int rows) {
  constexpr int kDequantisationInTokens = 48;  // Dequantising a K tile takes as long as multiplying this many tokens.
  return std::ranges::min({kMaxTileTokens, 48, 32, 16}, {}, [&](int width) {
    const int waves = ceil_div(gemm.block_tiles * ceil_div(rows, width), queue.sm_count());
    return waves * (width + kDequantisationInTokens);
  });
}

/// As many slices as still let all blocks of a usual canvas run at once, and leave each slice enough K tiles to pay for
/// filling its pipeline.
int dense_slices(const Queue& queue, const Gemm& gemm) {
  constexpr int kUsualRows = 256;
  constexpr int kLeastKTilesPerSlice = 16;
  const int slices_per_sm = std::min(kMaxDenseSlices, max_shared_bytes() / pipeline_bytes(gemm, kMaxTileTokens));
  const int blocks = gemm.block_tiles * ceil_div(kUsualRows, dense_width(queue, gemm, kUsualRows));
  const int that_fit = slices_per_sm * queue.sm_count() / std::max(blocks, queue.sm_count());
  return std::max(1, std::min(that_fit, gemm.k_tiles / kLeastKTilesPerSlice));
}

}  // namespace

void run_gemm(Queue& queue, const char* name, const Gemm& gemm) {
  const int width = dense_width(queue, gemm, gemm.lists.rows);
  const int slices = dense_slices(queue, gemm);
  const dim3 blocks(gemm.block_tiles, ceil_div(gemm.lists.rows, width));
  const LaunchConfig config{blocks, slices * kSliceThreads, slices * pipeline_bytes(gemm, width)};
  launch(queue, name, kernel_for<true>(gemm), config, gemm, width);
}

void run_grouped_gemm(Queue& queue, const char* name, const Gemm& gemm, int choices) {
  // At worst, each expert's tokens end with a partial tile.
  const dim3 blocks(gemm.block_tiles, choices / kMaxTileTokens + std::min(choices, gemm.lists.experts));
  const int widest = std::min(kMaxTileTokens, round_up(gemm.lists.rows, kWidthStep));
  launch(queue, name, kernel_for<false>(gemm), {blocks, kSliceThreads, pipeline_bytes(gemm, widest)}, gemm, 0);
}

int compiled_capability() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, gemm_kernel<Format::fp8, false, false>), "looking for this card's kernels");
  return attributes.ptxVersion;
}

}  // namespace fresco::cuda::sm80
