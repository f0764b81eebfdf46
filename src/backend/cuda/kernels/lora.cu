// LoRA's two thin GEMMs. Rows with different deltas may share a tile, and a block takes those deltas in turn.
//
//   shrink   shrunk[rows][parts x rank] = in[rows][columns] aᵀ. A block takes 16 or 32 rows and 8 to 32 ranks, and its
//            warps split K. Both operands go straight from L2 into registers, so it is bound by L2's latency and by
//            how fast one SM reads. While the previous kernel still runs, the blocks bring both factors into L2.
//   expand   out[rows][outputs] += shrunk bᵀ. It is bound by latency. Nearly every GEMM does this in its own epilogue
//            instead, with the same code (see device/lora.cuh).
#include <algorithm>

#include "backend/cuda/device/dequantise.cuh"
#include "backend/cuda/device/lora.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

/// The warps take the steps along K in turn. That decides the order of a sum, so all tiles have the same warps.
constexpr int kShrinkWarps = 8;
constexpr int kShrinkThreads = kShrinkWarps * kWarpSize;
/// A quad loads this many columns in one step.
constexpr int kStepColumns = kQuadLanes * kChunkBf16;
/// The registers of a thread that wait for loads.
constexpr int kRegistersInFlight = 64;

constexpr int kExpandTokens = 32;
constexpr int kExpandThreads = kWarpTilesPerBlockTile * kWarpSize;

/// Eight neighbouring columns of a row, in bf16 or e4m3.
template <bool Fp8>
using InputChunk = std::conditional_t<Fp8, uint2, uint4>;

__device__ uint4 as_bf16(uint4 chunk) { return chunk; }

__device__ uint4 as_bf16(uint2 codes) {
  constexpr std::uint32_t kSwapMiddleBytes = 0x3120;
  const std::uint32_t low = permute_bytes(codes.x, 0, kSwapMiddleBytes);
  const std::uint32_t high = permute_bytes(codes.y, 0, kSwapMiddleBytes);
  return {widen_e4m3(low, 0).bits, widen_e4m3(low, 1).bits, widen_e4m3(high, 0).bits, widen_e4m3(high, 1).bits};
}

/// The rows are mma's M, and the ranks its N.
template <int M, int N>
struct ShrinkTile {
  static constexpr int kMTiles = M;
  static constexpr int kNTiles = N;
  static constexpr int kRows = M * kMmaM;
  static constexpr int kRanks = N * kMmaN;
  static_assert(kRows <= kWarpSize && kLoraRankGranule % kRanks == 0);

  using Sums = Accumulator[M][N];
};

/// A lane's part of both operands in one step.
template <class Tile, bool Fp8>
struct Step {
  InputChunk<Fp8> rows[2 * Tile::kMTiles];
  uint4 ranks[Tile::kNTiles];

  __device__ void multiply(Tile::Sums& sums) const {
#pragma unroll
    for (int m = 0; m < Tile::kMTiles; ++m) {
      const uint4 upper = as_bf16(rows[2 * m]);
      const uint4 lower = as_bf16(rows[2 * m + 1]);
#pragma unroll
      for (int n = 0; n < Tile::kNTiles; ++n) mma_chunks(sums[m][n], upper, lower, ranks[n]);
    }
  }
};

/// Multiplies the warp's steps. `a` is the block's first row of it. Each step's registers are loaded again as soon as
/// they have been used, so several steps are always in flight.
template <class Tile, bool Fp8>
__device__ void multiply_steps(const LoraInput& input, const TokenTile& tile, const Bf16* a,
                               typename Tile::Sums& sums) {
  using OwnStep = Step<Tile, Fp8>;
  constexpr int kStepsInFlight = kRegistersInFlight / kRegistersOf<OwnStep>;
  static_assert(kStepsInFlight >= 2);
  const int quad = lane_index() / kQuadLanes;
  const int row_chunks = input.columns / kChunkBf16;
  const auto* in = reinterpret_cast<const InputChunk<Fp8>*>(input.in.values) + area(tile.first, row_chunks);
  const auto* ranks = reinterpret_cast<const uint4*>(a) + quad * row_chunks;

  const int steps = ceil_div(input.columns / kStepColumns - warp_index(), kShrinkWarps);
  const auto load = [&](int index, OwnStep& step) {
    if (index >= steps) return;
    const int chunk = index * kShrinkWarps * kQuadLanes + warp_index() * kQuadLanes + lane_index() % kQuadLanes;
#pragma unroll
    for (int i = 0; i < 2 * Tile::kMTiles; ++i) {
      const int token = min(i * kMmaHalfM + quad, tile.tokens - 1);
      step.rows[i] = in[token * row_chunks + chunk];
    }
#pragma unroll
    for (int n = 0; n < Tile::kNTiles; ++n) step.ranks[n] = __ldg(ranks + (n * kMmaN * row_chunks + chunk));
  };

  OwnStep in_flight[kStepsInFlight];
#pragma unroll
  for (int i = 0; i < kStepsInFlight; ++i) load(i, in_flight[i]);
#pragma unroll 1
  for (int first = 0; first < steps; first += kStepsInFlight) {
#pragma unroll
    for (int i = 0; i < kStepsInFlight; ++i) {
      if (first + i < steps) in_flight[i].multiply(sums);
      load(first + i + kStepsInFlight, in_flight[i]);
    }
  }
}

/// The grid's threads share the lines of `values`.
__device__ void prefetch_share(const Bf16* values, int count) {
  constexpr int kLineValues = 64;
  const int blocks = block_count_x() * static_cast<int>(gridDim.y);
  const int block = block_y() * block_count_x() + block_x();
  const int lines = count / kLineValues;
  const int share = ceil_div(lines, blocks);
  const int end = min((block + 1) * share, lines);
  for (int line = block * share + thread_index(); line < end; line += thread_count()) {
    prefetch_line(values + area(line, kLineValues));
  }
}

/// The grid is [parts x tiles of ranks][tiles of rows].
template <class Tile, bool Fp8>
__global__ void __launch_bounds__(kShrinkThreads, 2)
    shrink_kernel(const __grid_constant__ ShrunkLora shrunk, const __grid_constant__ LoraInput input) {
  __shared__ float4 partials[kShrinkWarps][Tile::kMTiles][Tile::kNTiles][kWarpSize];
  static_assert(sizeof partials <= kStaticSharedBytes);
  const Lora& lora = shrunk.lora;
  const int part = block_x() * Tile::kRanks / lora.max_rank;
  const int first_rank = block_x() * Tile::kRanks % lora.max_rank;
  const int first_row = block_y() * Tile::kRows;
  const TokenTile tile{0, first_row, min(Tile::kRows, input.rows - first_row)};

  prefetch_line(lora.factors);
  const TileDeltas<Tile::kRows> deltas(lora, tile);
  deltas.for_each([&](int delta) {
    const LoraFactors factors = lora.factors[delta];
    prefetch_share(factors.a, lora.parts * factors.rank * input.columns);
    prefetch_share(factors.b, lora.outputs() * factors.rank);
  });
  if (input.is_ready) {
    let_next_kernel_start();
  } else {
    await_inputs();
  }

  deltas.for_each([&](int delta) {
    const LoraFactors factors = lora.factors[delta];
    if (first_rank >= factors.rank) return;
    const std::uint32_t own_rows = deltas.tokens_of(delta)[0];

    // A warp finishes one accumulator, for which each lane has two rows and two ranks.
    static_assert(Tile::kMTiles * Tile::kNTiles <= kShrinkWarps);
    const int m = warp_index() / Tile::kNTiles;
    const int n = warp_index() % Tile::kNTiles;
    const int upper = m * kMmaM + lane_index() / kQuadLanes;
    const int lower = upper + kMmaHalfM;
    const auto scale_of = [&](int token) {
      return Fp8 ? input.in.fp8_scales[first_row + min(token, tile.tokens - 1)] : 1.0F;
    };
    const float2 scales{scale_of(upper), scale_of(lower)};

    typename Tile::Sums sums{};
    multiply_steps<Tile, Fp8>(input, tile, factors.a + area(part * factors.rank + first_rank, input.columns), sums);
    const auto partial = [&](int warp, int m_tile, int n_tile) -> float4& {
      return partials[warp][m_tile][n_tile][lane_index()];
    };
#pragma unroll
    for (int i = 0; i < Tile::kMTiles * Tile::kNTiles; ++i) {
      const float* own = sums[i / Tile::kNTiles][i % Tile::kNTiles].values;
      partial(warp_index(), i / Tile::kNTiles, i % Tile::kNTiles) = {own[0], own[1], own[2], own[3]};
    }
    __syncthreads();
    if (m < Tile::kMTiles) {
      float4 sum{};
#pragma unroll
      for (int warp = 0; warp < kShrinkWarps; ++warp) sum = sum + partial(warp, m, n);
      const int rank = first_rank + n * kMmaN + lane_index() % kQuadLanes * 2;
      const auto store = [&](int token, float first, float second, float scale) {
        if ((own_rows >> token & 1U) != 0)
          store2(shrunk.at(first_row + token, part, rank), {first * scale, second * scale});
      };
      store(upper, sum.x, sum.y, scales.x);
      store(lower, sum.z, sum.w, scales.y);
    }
    __syncthreads();
  });

  // Whoever waits for this kernel must thereby wait for the previous one too.
  if (input.is_ready && block_x() == 0 && block_y() == 0) await_inputs();
}

/// The grid is [block tiles][tiles of tokens].
__global__ void __launch_bounds__(kExpandThreads) expand_kernel(const __grid_constant__ ShrunkLora shrunk, Bf16* out) {
  const int first = block_y() * kExpandTokens;
  const TokenTile tile{0, first, min(kExpandTokens, shrunk.rows - first)};
  const int warp_tile = block_x() * kWarpTilesPerBlockTile + warp_index();
  const int outputs = shrunk.lora.outputs();
  Bf16* own_outputs = out + area(first, outputs) + warp_tile * kWarpTileRows + lane_index() / kQuadLanes * 2;

  // Calls `visit(both outputs of a token, the upper row's sum, the lower row's sum)` for each of the lane's tokens.
  Accumulator sums[kExpandTokens / kMmaN]{};
  const auto for_own_tokens = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < 2 * kExpandTokens / kMmaN; ++i) {
      const int token = i / 2 * kMmaN + lane_index() % kQuadLanes * 2 + i % 2;
      float* values = sums[i / 2].values + i % 2;
      if (token < tile.tokens) visit(own_outputs + token * outputs, values[0], values[2]);
    }
  };
  await_inputs();
  for_own_tokens([](const Bf16* pair, float& upper, float& lower) {
    const float2 both = __bfloat1622float2(*reinterpret_cast<const __nv_bfloat162*>(pair));
    upper = both.x;
    lower = both.y;
  });
  add_deltas(shrunk, /*gated=*/false, warp_tile, tile, sums);
  for_own_tokens([](Bf16* pair, float upper, float lower) { store2(pair, {upper, lower}); });
}

struct ShrinkVariant {
  int rows;
  int ranks;
  void (*kernel)(ShrunkLora, LoraInput);
};

template <bool Fp8, class... Tiles>
constexpr std::array kVariantsOf{ShrinkVariant{Tiles::kRows, Tiles::kRanks, shrink_kernel<Tiles, Fp8>}...};
template <bool Fp8>
constexpr auto kVariants = kVariantsOf<Fp8, ShrinkTile<1, 1>, ShrinkTile<1, 2>, ShrinkTile<2, 2>, ShrinkTile<2, 4>>;

}  // namespace

ShrunkLora shrink(Queue& queue, const Lora& lora, const LoraInput& input) {
  if (!lora.is_set()) return {};
  const ShrunkLora shrunk{lora, input.rows, queue.scratch<Bf16>(area(input.rows, lora.parts * lora.max_rank))};

  // Large tiles read less in all, and small ones make more blocks to fill the card with.
  const auto blocks_of = [&](const ShrinkVariant& variant) {
    return dim3(lora.parts * lora.max_rank / variant.ranks, ceil_div(input.rows, variant.rows));
  };
  const auto bytes_of_busiest_sm = [&](const ShrinkVariant& variant) {
    const dim3 blocks = blocks_of(variant);
    const std::size_t column_bytes =
        variant.rows * (input.in.is_fp8() ? 1 : sizeof(Bf16)) + variant.ranks * sizeof(Bf16);
    return ceil_div<std::size_t>(std::size_t{blocks.x} * blocks.y, queue.sm_count()) * column_bytes;
  };
  const ShrinkVariant best =
      std::ranges::min(input.in.is_fp8() ? kVariants<true> : kVariants<false>, {}, bytes_of_busiest_sm);
  launch(queue, "lora.shrink", best.kernel, {blocks_of(best), kShrinkThreads}, shrunk, input);
  return shrunk;
}

void expand(Queue& queue, const ShrunkLora& shrunk, Bf16* out) {
  const dim3 blocks(shrunk.lora.outputs() / kBlockTileRows, ceil_div(shrunk.rows, kExpandTokens));
  launch(queue, "lora.expand", expand_kernel, {blocks, kExpandThreads}, shrunk, out);
}

}  // namespace fresco::cuda
