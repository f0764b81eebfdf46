// LoRA's second GEMM, which a warp adds to the sums of the GEMM that the deltas belong to. kernels/lora.cu has the
// first.
//
// As in launch/gemm.h, the weights are mma's A operand and the tokens its B operand. Both come straight from L2. The
// warp takes its tokens' deltas one after the other, and reads zeros for the tokens that have another. Those sums
// therefore stay as they were.
#pragma once

#include <climits>

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/launch/gemm.h"

namespace fresco::cuda {

/// The deltas of up to `MaxTokens` neighbouring tokens, spread over a warp's lanes. The whole warp makes each call.
template <int MaxTokens>
class TileDeltas {
 public:
  __device__ TileDeltas(const Lora& lora, const TokenTile& tile) {
    const int lane = prevent_hoisting(thread_index()) % kWarpSize;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int token = i * kWarpSize + lane;
      deltas_[i] = token < tile.tokens ? lora.rows[tile.first + token].delta : kNoDelta;
    }
  }

  /// Calls `visit(delta)` once for each delta that some token has.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int delta = least_above(kNoDelta); delta != INT_MAX; delta = least_above(delta)) visit(delta);
  }

  /// Bit `t % 32` of word `t / 32` says whether token `t` has this delta.
  [[nodiscard]] __device__ auto tokens_of(int delta) const {
    std::array<std::uint32_t, kWords> words{};
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = __ballot_sync(kAllLanes, deltas_[i] == delta);
    return words;
  }

 private:
  static constexpr int kWords = ceil_div(MaxTokens, kWarpSize);

  [[nodiscard]] __device__ int least_above(int bound) const {
    int least = INT_MAX;
#pragma unroll
    for (const int delta : deltas_) least = delta > bound ? min(least, delta) : least;
    return __reduce_min_sync(kAllLanes, least);
  }

  int deltas_[kWords];
};

__device__ inline uint4 load_chunk_or_zeros(const Bf16* from, bool exists) {
  return exists ? *reinterpret_cast<const uint4*>(from) : uint4{};
}

/// Multiplies 32 columns, of which each lane has eight neighbours: of its two rows of A, and of its column of B. That
/// is not the order that mma expects, but both operands are permuted alike and so the sums are right.
__device__ inline void mma_chunks(Accumulator& sum, uint4 upper, uint4 lower, uint4 b) {
  mma_bf16(sum, {{upper.x, lower.x, upper.y, lower.y}}, b.x, b.y);
  mma_bf16(sum, {{upper.z, lower.z, upper.w, lower.w}}, b.z, b.w);
}

/// Adds the deltas to one warp tile's sums, which already have their scales. `warp_tile` counts over the whole matrix.
template <int NTiles>
__device__ __forceinline__ void add_deltas(const ShrunkLora& shrunk, bool gated, int warp_tile, const TokenTile& tile,
                                           Accumulator (&sums)[NTiles]) {
  static_assert(kLoraRankGranule == kQuadLanes * kChunkBf16);
  const Lora& lora = shrunk.lora;
  const int lane = prevent_hoisting(thread_index()) % kWarpSize;
  const int quad = lane / kQuadLanes;
  const int own_rank = lane % kQuadLanes * kChunkBf16;
  const int row_pair = warp_tile * kMmaHalfM + quad;
  // In a gated matrix the lane's two rows belong to different parts. It takes a turn for each, with zeros as the other.
  const int upper_row = gated ? row_pair : 2 * row_pair;
  const int lower_row = gated ? row_pair + lora.part_ends[0] : upper_row + 1;
  const int first_part = gated ? 0 : lora.part_of(warp_tile * kWarpTileRows);
  const int turns = gated ? 2 : 1;

  const TileDeltas<NTiles * kMmaN> deltas(lora, tile);
  deltas.for_each([&](int delta) __attribute__((always_inline)) {
    const LoraFactors factors = lora.factors[delta];
    auto own_tokens = deltas.tokens_of(delta);
#pragma unroll
    for (std::uint32_t& word : own_tokens) word >>= quad;
#pragma unroll 1
    for (int step = 0; step < turns * factors.rank / kLoraRankGranule; ++step) {
      const int turn = gated ? step % 2 : 0;
      const int rank = (gated ? step / 2 : step) * kLoraRankGranule + own_rank;
      const uint4 upper = load_chunk_or_zeros(factors.b + area(upper_row, factors.rank) + rank, turn == 0);
      const uint4 lower = load_chunk_or_zeros(factors.b + area(lower_row, factors.rank) + rank, turn == turns - 1);
      const Bf16* tokens = shrunk.at(tile.first + quad, first_part + turn, rank);
#pragma unroll
      for (int n = 0; n < NTiles; ++n) {
        const int token = n * kMmaN;
        const bool has_delta = (own_tokens[token / kWarpSize] >> token % kWarpSize & 1U) != 0;
        mma_chunks(sums[n], upper, lower, load_chunk_or_zeros(tokens + token * kLoraRankGranule, has_delta));
      }
    }
  });
}

}  // namespace fresco::cuda
