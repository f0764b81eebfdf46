// Launchers of GEMM, attention and the head on mma.sync and cp.async. They support every card, shape and format, so
// they are the last choice, and have no `supports_` test.
#pragma once

#include <array>

#include "backend/cuda/launch/gemm.h"
#include "backend/cuda/launch/head_softmax.h"
#include "backend/cuda/launch/key_splits.h"
#include "backend/cuda/launch/queue.h"

namespace fresco::cuda::sm80 {

inline constexpr int kMaxTileTokens = 64;
/// The widths of token tile that the GEMM is compiled for.
inline constexpr std::array kTokenTileWidths{kMaxTileTokens, 48, 32, 16};

/// A dense or grouped GEMM, whose tokens are already packed.
void run_gemm(Queue& queue, const char* name, const Gemm& gemm);

/// Reads the queries from `op.out`. If it splits the keys, the splits must be combined afterwards.
KeySplits attention(Queue& queue, const Attention& op);

/// The head after its GEMM. From logits before the softcap, it gives each row's statistics, its draw, its most likely
/// tokens and its softmax.
void softmax_and_sample(Queue& queue, const Head& op, const float* logits, const HeadSoftmax& softmax);

/// The compute capability, such as 89, for which the code that the current card runs was compiled.
int compiled_capability();

}  // namespace fresco::cuda::sm80
