// Launchers of the GEMMs, attention and the head on mma.sync and cp.async. They run on every card.
#pragma once

#include "backend/cuda/launch/gemm.h"
#include "backend/cuda/launch/head_softmax.h"
#include "backend/cuda/launch/plain_gemm.h"
#include "backend/cuda/launch/queue.h"

namespace fresco::cuda::sm80 {

/// A dense GEMM with tiled weights.
void run_gemm(Queue& queue, const char* name, const Gemm& gemm);

/// The experts' lists have at most `choices` tokens together.
void run_grouped_gemm(Queue& queue, const char* name, const Gemm& gemm, int choices);

/// `count` is a multiple of a K tile's columns, in which the weights have `reader_groups` groups.
void round_to_int8(Queue& queue, const Bf16* values, std::size_t count, int reader_groups, Int8Tokens* to);

void plain_gemm(Queue& queue, const char* name, const PlainGemm& gemm);

/// `queries` are what `rope_and_cache` left.
void attention(Queue& queue, const Attention& op, const Bf16* queries);

/// The head's GEMM, with the softmax in its epilogue. It sees each logit only once, so it leaves out the canvases that
/// do not fit the plain scale.
FusedHead fused_head(Queue& queue, const Head& op, const HeadSoftmax& softmax);

/// The logits of some neighbouring rows, as [row][token].
struct StoredLogits {
  const float* values;
  int first_row;
  int rows;
};

/// The head for those other canvases. From logits before the softcap, it gives each row's statistics, its draw, its
/// most likely tokens and its softmax.
void softmax_and_sample(Queue& queue, const Head& op, const StoredLogits& logits, const HeadSoftmax& softmax);

/// The compute capability, such as 89, for which the code that the current card runs was compiled.
int compiled_capability();

}  // namespace fresco::cuda::sm80
