// Launchers of the kernels that only Hopper runs.
#pragma once

#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm90 {

/// A few queries leave the tiles empty. The TMA copies still pay then, but only for the larger heads.
inline bool supports_attention(Architecture architecture, const Attention& op) {
  return architecture == Architecture::sm90 && (op.batch.shape.rows > kFewRows || op.head_size > 256);
}

inline bool supports_head(Architecture architecture, const Head& op) {
  return architecture == Architecture::sm90 && sm80::has_plain_scale(op);
}

inline bool supports_gemm(Architecture architecture) { return architecture == Architecture::sm90; }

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
