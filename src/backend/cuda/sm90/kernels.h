// Launchers of the GEMMs, attention and the head on Hopper's wgmma and TMA.
#pragma once

#include "backend/cuda/launch/gemm.h"
#include "backend/cuda/launch/head_softmax.h"
#include "backend/cuda/launch/plain_gemm.h"
#include "backend/cuda/launch/queue.h"

namespace fresco::cuda::sm90 {

/// A dense GEMM with tiled weights.
void linear(Queue& queue, const char* name, const Gemm& gemm);

/// Both GEMMs of the shared expert and of the routed ones, in one launch. The shared expert may have no rows.
void moe(Queue& queue, const MlpGemms& shared, const MlpGemms& routed);

void plain_gemm(Queue& queue, const char* name, const PlainGemm& gemm);

/// `queries` are what `rope_and_cache` left.
void attention(Queue& queue, const Attention& op, const Bf16* queries);

/// The head's GEMM, with the softmax in its epilogue. It sees each logit only once, so it leaves out the canvases that
/// do not fit the plain scale.
FusedHead fused_head(Queue& queue, const Head& op, const HeadSoftmax& softmax);

}  // namespace fresco::cuda::sm90
