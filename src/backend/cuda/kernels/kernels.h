// Launchers of the kernels that have one version for all cards. GEMM, attention and the head have one for each
// architecture, in sm80 and sm90.
#pragma once

#include "backend/cuda/launch/gemm.h"
#include "backend/cuda/launch/head_softmax.h"
#include "backend/cuda/launch/plain_gemm.h"
#include "backend/cuda/launch/queue.h"
#include "backend/vision_operations.h"

namespace fresco::cuda {

// embed.cu
void embed(Queue& queue, const Embed& op);

// rms_norm.cu
void add_rms_norm(Queue& queue, const AddRmsNorm& op);

// rope.cu
/// Norms each head, applies RoPE, and writes the keys and values to the KV cache. The queries go to `queries`, as
/// [row][head][channel].
void rope_and_cache(Queue& queue, const Attention& op, Bf16* queries);

// geglu.cu
/// `gate_up` is [rows][2 width].
void apply_geglu(Queue& queue, const float* gate_up, int rows, int width, Bf16* out);

// lora.cu
/// The activations that a `Lora` reads.
struct LoraInput {
  GemmInput in;
  int rows;
  int columns;
  bool is_ready = false;  ///< They were complete before the previous kernel began.
};

/// Multiplies each row by its delta's `a`, into scratch. It launches nothing unless the `Lora` is set.
ShrunkLora shrink(Queue& queue, const Lora& lora, const LoraInput& input);
/// Adds the deltas to the results of a GEMM that has run without them, and is not gated.
void expand(Queue& queue, const ShrunkLora& shrunk, Bf16* out);

// moe_router.cu
/// What follows the norm of `op`.
void score_and_choose_experts(Queue& queue, const Route& op);

// all_reduce.cu
/// `count` arrays, one after the other, that add up to the sum over all ranks.
struct Addends {
  const Bf16* values;
  int count;
};

/// `share` is [parts][rows][width].
void pack_share(Queue& queue, const AllReduce& op, Bf16* share);
void unpack_sum(Queue& queue, const AllReduce& op, const Addends& addends);

// sample.cu
/// Gives each row's statistics, its draw, its most likely tokens and its normaliser.
void sample(Queue& queue, const Head& op, const FusedHead& head);

// adaptive.cu
/// Returns `op` with a copy of its segments, in which adaptive canvases are untempered and do not draw.
Head untemper(Queue& queue, const Head& op);
/// The rows have their untempered statistics. Returns `op` with a copy of its segments that has the chosen schedules.
Head adapt_schedules(Queue& queue, const Head& op);
/// Takes the adaptive canvases' exponentials and summaries from a schedule of 1 to the one in `op`.
void retemper(Queue& queue, const Head& op, const FusedHead& head);

// soft_state.cu
RowList list_uncertain_rows(Queue& queue, const Head& op);
/// `gemm` has multiplied the softmax's `exps` by the embedding table. This normalises and stores the result.
void store_soft_state(Queue& queue, const Head& op, const PlainGemm& gemm, const float* normalisers);
/// The sparse form of that GEMM and of `store_soft_state` together.
void gather_soft_state(Queue& queue, const Head& op, const HeadSoftmax& softmax);

// accept.cu
void accept(Queue& queue, const Accept& op);

// vision.cu
void cut_patches(Queue& queue, const CutPatches& op);
void patch_attention(Queue& queue, const PatchAttention& op);
void pool_patches(Queue& queue, const PoolPatches& op);

// bandwidth.cu
/// Reads `bytes` and does nothing else.
void read_all(Queue& queue, const void* data, std::size_t bytes);

}  // namespace fresco::cuda
