// Launchers of GEMM, attention and the head on Hopper's wgmma and TMA. Each may be called only where its `supports_`
// test holds.
#pragma once

#include <array>

#include "backend/cuda/launch/gemm.h"
#include "backend/cuda/launch/head_softmax.h"
#include "backend/cuda/launch/key_splits.h"
#include "backend/cuda/launch/queue.h"

namespace fresco::cuda::sm90 {

inline constexpr int kMaxTileTokens = 128;
/// The widths of token tile that the GEMM is compiled for.
inline constexpr std::array kTokenTileWidths{kMaxTileTokens, 64, 32, 16};

/// The GEMM takes every shape and format.
inline bool supports_gemm(Architecture architecture) { return architecture == Architecture::sm90; }

/// A GEMM whose tokens are already packed. `work_counter` must be zero.
void run_gemm(Queue& queue, const char* name, const Gemm& gemm, int* work_counter);

/// Both GEMMs of one or two MLPs, in one launch. It needs `work_counters_for(mlps)` counters, which must be zero.
void run_mlps(Queue& queue, const char* name, std::span<const MlpGemms> mlps, int* work_counters);
int work_counters_for(std::span<const MlpGemms> mlps);

/// A few rows leave the query tiles almost empty. TMA still makes the kernel faster then, but only for larger heads.
inline bool supports_attention(Architecture architecture, const Attention& op) {
  return architecture == Architecture::sm90 && (op.batch.shape.rows > kFewRows || op.head_size > 256);
}

/// Reads the queries from `op.out`. If it splits the keys, the splits must be combined afterwards.
KeySplits attention(Queue& queue, const Attention& op);

/// The fused head sees each logit only once, so it cannot wait for a row's maximum.
inline bool supports_fused_head(Architecture architecture, const Head& op) {
  return architecture == Architecture::sm90 && has_plain_scale(op);
}

/// Runs the head's GEMM, and gives each row's statistics, its draw, its most likely tokens and its softmax.
void fused_head(Queue& queue, const Head& op, const HeadSoftmax& softmax);

}  // namespace fresco::cuda::sm90
