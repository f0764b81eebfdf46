// Launchers of the kernels that only Hopper runs.
#pragma once

#include "backend/cuda/product.h"
#include "backend/cuda/queue.h"

namespace fresco::cuda::sm90 {

/// The most tokens in a tile of a product.
inline constexpr int kTileTokens = 128;

/// `counter` must be zero.
void multiply(Queue& queue, const char* name, const Product& product, int* counter);

/// How many counters `run_mlps` needs, all zero.
int counters_for(std::span<const MlpProducts> mlps);

/// One or two whole MLPs in one launch.
void run_mlps(Queue& queue, const char* name, std::span<const MlpProducts> mlps, int* counters);

}  // namespace fresco::cuda::sm90
