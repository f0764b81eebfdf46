// Tiled weights times tokens, on mma.sync, for every encoding.
//
// A canvas gives an expert about 24 tokens, so the job is to stream each touched weight once. The weights are therefore
// the tensor cores' tall operand, decoded in registers: a block takes one band and up to 64 tokens, at the narrowest of
// four widths that holds them. A ring of asynchronous copies keeps the bus busy. ReplyDecoder leaves few instructions
// to spare, so the loop only moves its pointers on.
//
// A dense matrix may have too few bands to fill the card. Its blocks then have several teams of warps, each with a ring
// of its own, which take the band's tiles in turn.
#include <algorithm>

#include "backend/cuda/device/pack_tokens.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kTeamWarps = 4;
constexpr int kTeamThreads = kTeamWarps * kWarpSize;
constexpr int kWarpStrips = kBandRows / kStripRows / kTeamWarps;
constexpr int kStages = 4;
/// The teams that share a multiprocessor's registers. Wide tiles need more of those, and experts more teams.
constexpr int kDenseTeams = 3;
constexpr int kExpertTeams = 4;

using Sums = Accumulator[kWarpStrips][kTileTokens / 8];

struct Team {
  int index;
  int count;
};

__device__ std::byte* rings() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

/// From `Least` to `Most` bytes. Both addresses, and `left`, count from the thread's own first byte.
template <int Least, int Most>
__device__ void copy_range(std::uint32_t shared, const std::byte* global, int left) {
  constexpr int kRoundBytes = 16 * kTeamThreads;
#pragma unroll
  for (int at = 0; at < Most; at += kRoundBytes) {
    if (at + kRoundBytes <= Least || at < left) copy_async(shared + at, global + at);
  }
}

/// A stage holds the tokens, then the weights.
template <Format F, int Width>
__device__ void multiply_tile(const std::byte* stage, int groups, Sums& sums) {
  constexpr int kRowBytes = 32 * kSteps<F>;
  Fragment left[kWarpStrips][kSteps<F>];
#pragma unroll
  for (int i = 0; i < kWarpStrips; ++i)
    decode_strip<F>(stage + Width * kRowBytes, groups, warp_index() % kTeamWarps * kWarpStrips + i, left[i]);
  const int2 lane = across_then_down(lane_index());
#pragma unroll
  for (int step = 0; step < kSteps<F>; ++step) {
    const std::byte* first =
        stage + lane.y * kRowBytes + chunk_offset(2 * step + lane.x / kChunk, lane.y, F == Format::fp8);
#pragma unroll
    for (int token = 0; token < Width; token += 16) {
      const Fragment right = load_matrices(first + token * kRowBytes);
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

/// Slots that are not loaded only reach sums that are never stored.
template <Format F, int Width, bool Dense>
__device__ void accumulate(const Product& product, const TokenTile& tile, int band, Team team, Sums& sums) {
  constexpr int kRowBytes = 32 * kSteps<F>;
  constexpr int kTokenBytes = Width * kRowBytes;
  constexpr Encoding kWidest = F == Format::bf16 ? kBf16 : affine(kBits<F>, 16);
  const int own = 16 * (thread_index() % kTeamThreads);
  const int stage_bytes = kTokenBytes + product.tile_bytes;
  const int steps = ceil_div(product.depth() - team.index, team.count);
  const std::byte* weights = product.band(band) + team.index * product.tile_bytes + own;
  const std::byte* tokens = product.in.at(team.index, tile.first_slot) + own;
  const auto stage = [&](int step) { return afresh((team.index * kStages + (step & (kStages - 1))) * stage_bytes); };
  const auto prefetch = [&](int step) {
    if (step < steps) {
      const std::uint32_t to = afresh(static_cast<int>(shared_address(rings())) + stage(step) + own);
      copy_range<tile_code_bytes(kWidest), tile_bytes(kWidest)>(to + kTokenBytes, weights, product.tile_bytes - own);
      copy_range<kTokenBytes - 16 * kRowBytes, kTokenBytes>(to, tokens, tile.tokens * kRowBytes - own);
    }
    weights += team.count * product.tile_bytes;
    tokens += area(product.in.slots, team.count * kRowBytes);
    commit_copies();
  };
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) prefetch(step);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_own_groups<kStages - 2>();
    sync_threads(1 + team.index, kTeamThreads);
    // Experts wait for memory, and dense matrices for the tensor cores.
    if (!Dense) prefetch(step + kStages - 1);
    multiply_tile<F, Width>(rings() + stage(step), product.groups, sums);
    if (Dense) prefetch(step + kStages - 1);
  }
}

/// The first team gets the sums of all. They pass through the rings, which are larger.
__device__ void join_teams(Team team, int tokens, Sums& sums) {
  float4* parts = reinterpret_cast<float4*>(rings()) + thread_index() % kTeamThreads;
  const auto for_each_sum = [&](int other, auto visit) {
#pragma unroll
    for (int i = 0; i < kWarpStrips * kTileTokens / 8; ++i) {
      if (i / kWarpStrips * 8 < tokens)
        visit(sums[i % kWarpStrips][i / kWarpStrips].values, parts[(i * (team.count - 1) + other - 1) * kTeamThreads]);
    }
  };
  __syncthreads();
  if (team.index > 0) for_each_sum(team.index, [](const float* own, float4& part) { memcpy(&part, own, sizeof part); });
  __syncthreads();
  for (int other = 1; team.index == 0 && other < team.count; ++other) {
    for_each_sum(other, [](float* own, float4 part) {
      part = part + float4{own[0], own[1], own[2], own[3]};
      memcpy(own, &part, sizeof part);
    });
  }
}

/// Blocks: bands, tiles of tokens.
template <Format F, bool Dense>
__global__ void __launch_bounds__((Dense ? kDenseTeams : 1) * kTeamThreads, Dense ? 1 : kExpertTeams)
    product_kernel(const __grid_constant__ Product product) {
  await_inputs();
  if (block_y() >= product.tiles.count()) return;
  const Team team = Dense ? Team{thread_index() / kTeamThreads, thread_count() / kTeamThreads} : Team{0, 1};
  const TokenTile tile = product.tiles[block_y()];
  const int band = tile.expert * product.bands + block_x();
  Sums sums{};
  switch (round_up(tile.tokens, 16)) {
      // clang-format off
    case 16: accumulate<F, 16, Dense>(product, tile, band, team, sums); break;
    case 32: accumulate<F, 32, Dense>(product, tile, band, team, sums); break;
    case 48: accumulate<F, 48, Dense>(product, tile, band, team, sums); break;
    default: accumulate<F, kTileTokens, Dense>(product, tile, band, team, sums);
      // clang-format on
  }
  if (team.count > 1) join_teams(team, tile.tokens, sums);
  if (team.index > 0) return;

  const auto from = [](const auto* values, int first) { return values != nullptr ? values + first : nullptr; };
  const Margins margins{from(product.row_scales, band * kBandRows), from(product.in.scales, tile.first_slot),
                        from(product.out_rows, tile.first_slot)};
#pragma unroll
  for (int i = 0; i < kWarpStrips; ++i)
    store_strip(product, tile, block_x(), warp_index() * kWarpStrips + i, margins, sums[i]);
}

template <bool Dense>
constexpr std::array kKernels{product_kernel<Format::bf16, Dense>,        product_kernel<Format::fp8, Dense>,
                              product_kernel<Format::fp8_as_bf16, Dense>, product_kernel<Format::affine3, Dense>,
                              product_kernel<Format::affine4, Dense>,     product_kernel<Format::affine8, Dense>,
                              product_kernel<Format::nvfp4, Dense>};

/// As many as leave all blocks running at once, and each team enough tiles to pay for filling its ring.
int dense_teams(const Queue& queue, const Product& product, int ring_bytes) {
  constexpr int kLeastTiles = 30;
  const int room = std::min(kDenseTeams, most_shared_bytes() / ring_bytes) * queue.multiprocessors();
  return std::max(1, std::min({room / std::max(product.bands * product.tiles.most, queue.multiprocessors()),
                               product.depth() / kLeastTiles}));
}

}  // namespace

void multiply(Queue& queue, const char* name, const Product& product) {
  const bool dense = product.tiles.list == nullptr;
  const int ring_bytes = kStages * (product.tile_bytes + product.tiles.size * product.in.row_bytes());
  const int teams = dense ? dense_teams(queue, product, ring_bytes) : 1;
  const auto& kernels = dense ? kKernels<true> : kKernels<false>;
  launch(queue, name, kernels[static_cast<int>(product.format)],
         {dim3(product.bands, product.tiles.most), teams * kTeamThreads, teams * ring_bytes}, product);
}

int compiled_capability() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, product_kernel<Format::fp8, false>), "looking for this card's kernels");
  return attributes.ptxVersion;
}

}  // namespace fresco::cuda::sm80
