// Takes a lane's codes out of the words that it has loaded. launch/weight_tiles.h gives their layout.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/launch/gemm.h"

namespace fresco::cuda {

/// Where a lane's first word of codes lies in a K tile.
__device__ inline int own_codes_offset(int bits, int warp_tile) {
  return warp_tile * warp_tile_bytes(bits) + word_index(bits, lane_index(), 0) * int{sizeof(std::uint32_t)};
}

/// Where the group scales of a lane's two rows lie, counted from the end of the K tile's codes.
__device__ inline int own_scales_offset(int row_words, int warp_tile) {
  const int row_pair = warp_tile * kMmaHalfM + lane_index() / kQuadLanes;
  return 2 * row_pair * row_words * int{sizeof(std::uint32_t)};
}

/// `from` is the `shared_address` of the first word.
template <int Bits>
__device__ void load_code_words(std::uint32_t from, std::uint32_t (&words)[Bits]) {
  constexpr int kLoadWords = Bits % 4 == 0 ? 4 : 1;
#pragma unroll
  for (int word = 0; word < Bits; word += kLoadWords) {
    load_shared<kLoadWords>(from + word_index(Bits, 0, word) * sizeof(std::uint32_t), &words[word]);
  }
}

/// From right to left, each of the selector's four digits names a byte of the result: 0 to 3 of `low`, or 4 to 7 of
/// `high`. Adding 8 repeats that byte's sign instead.
__device__ inline std::uint32_t permute_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  std::uint32_t result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

/// Looks up the four nibbles in one half of a word. Each code is tried in both halves of the table, and its top bit
/// then chooses.
__device__ inline std::uint32_t look_up(const std::array<std::uint32_t, 4>& table, std::uint32_t codes, int half) {
  const std::uint32_t indices = (codes & 0x77777777U) >> (half * kHalfBits);
  const std::uint32_t choices = ((codes >> 1U & 0x44444444U) | 0x32103210U) >> (half * kHalfBits);
  return permute_bytes(permute_bytes(table[0], table[1], indices), permute_bytes(table[2], table[3], indices), choices);
}

}  // namespace fresco::cuda
