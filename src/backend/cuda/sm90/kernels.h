// Launchers of the kernels that only Hopper runs.
#pragma once

#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm90 {

sm80::Splits attend(Queue& queue, const Attention& op);

/// As the logits' product and `sm80::summarise_logits` together, for a batch that keeps no logits.
void weigh_tokens(Queue& queue, const Head& op, Bf16* weights, float* norms);

/// The most tokens in a tile of a product.
inline constexpr int kTileTokens = 128;

/// `counter` must be zero.
void multiply(Queue& queue, const char* name, const Product& product, int* counter);

/// How many counters `run_mlps` needs, all zero.
int counters_for(std::span<const MlpProducts> mlps);

/// One or two whole MLPs in one launch.
void run_mlps(Queue& queue, const char* name, std::span<const MlpProducts> mlps, int* counters);

}  // namespace fresco::cuda::sm90
