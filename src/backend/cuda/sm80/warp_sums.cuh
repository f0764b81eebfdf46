// What a warp of gemm.cu computes: two warp tiles of weights, times up to 64 tokens.
//
// A multiplier adds one K tile to those sums. It is a type with these members:
//
//   kBudget                       what a slice of four warps may take of an SM
//   kTokenBytes                   one token's part of a K tile
//   kWeightBytes                  the size of a K tile of weights
//   token_offset(token, chunk)    where a chunk of that lies in a stage, which has the tokens and then the weights
//   multiply<Width>(gemm, stage, tokens, sums)
#pragma once

#include "backend/cuda/device/dequantise.cuh"
#include "backend/cuda/launch/budgets.h"

namespace fresco::cuda::sm80 {

constexpr int kSliceThreads = kGemmBudget.threads;
constexpr int kSliceWarps = kSliceThreads / kWarpSize;
constexpr int kTilesPerWarp = kWarpTilesPerBlockTile / kSliceWarps;
constexpr int kMaxTileTokens = 64;
/// One ldmatrix of floats loads two N tiles, so the widths are multiples of this.
constexpr int kWidthStep = 2 * kMmaN;

using Sums = Accumulator[kTilesPerWarp][kMaxTileTokens / kMmaN];

__device__ inline int own_warp_tile(int index) { return warp_index() % kSliceWarps * kTilesPerWarp + index; }

}  // namespace fresco::cuda::sm80
