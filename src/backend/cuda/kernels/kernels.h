// Launchers of the kernels that have one version for all cards. GEMM, attention and the head have one for each
// architecture, in sm80 and sm90.
#pragma once

#include "backend/cuda/launch/gemm.h"
#include "backend/cuda/launch/head_softmax.h"
#include "backend/cuda/launch/key_splits.h"
#include "backend/cuda/launch/queue.h"
#include "backend/vision_operations.h"

namespace fresco::cuda {

// embed.cu
void embed(Queue& queue, const Embed& op);

// rms_norm.cu
void add_rms_norm(Queue& queue, const AddRmsNorm& op);

// rope.cu
/// Norms each head, applies RoPE, and writes the keys and values to the KV cache. It leaves the queries in `op.out`,
/// where attention replaces them with its result.
void rope_and_cache(Queue& queue, const Attention& op);

// combine_splits.cu
/// Gives attention's result from more than one split, as FP8 if `op` asks for that.
void combine_splits(Queue& queue, const Attention& op, const KeySplits& splits);

// gemm_inputs.cu
/// Also clears `work_counter` for the GEMM that follows, unless it is null.
void pack_tokens(Queue& queue, const Bf16* in, int tokens, const PackedTokens& to, int* work_counter = nullptr);
void quantise_to_fp8(Queue& queue, const Bf16* in, int rows, int columns, const Fp8Rows& out);
/// `gate_up` is [rows][2 width].
void apply_geglu(Queue& queue, const float* gate_up, int rows, int width, Bf16* out);

// few_rows_gemm.cu
/// A GEMM whose tokens are read as row-major bf16 from `in`. Nothing is packed, and no token tiles are needed.
struct FewRowsGemm {
  Gemm gemm;
  const Bf16* in;
};

inline bool supports_few_rows_gemm(int rows) { return rows <= kFewRows; }

/// Runs `dense`, and in the same launch `routed`, which is one of the two GEMMs of the experts of `op`. Either may be
/// empty.
void few_rows_gemm(Queue& queue, const char* name, const FewRowsGemm& dense, const FewRowsGemm& routed = {},
                   const Experts& op = {});

/// This one is for FP8 weights that are row-major, and not tiled.
inline bool supports_few_rows_fp8_gemm(const Linear& op) {
  return op.weight.fp8_scales != nullptr && op.rows <= kFewRows;
}
void few_rows_fp8_gemm(Queue& queue, const Linear& op);

// moe_router.cu
/// For more rows, cuBLASLt is faster.
inline bool supports_router_gemm(const Route& op) { return op.rows <= kLatencyBoundRows; }
/// `scores` is [rows][experts].
void router_gemm(Queue& queue, const Route& op, float* scores);
void choose_experts(Queue& queue, const Route& op, const float* scores);

// moe_dispatch.cu
/// The dispatch sorts the router's choices by expert, and packs each row once for each of its experts.
struct MoeDispatch {
  Experts op;
  TokenTiles token_tiles;        ///< Its list is written.
  PackedTokens routed;           ///< Receives the routed experts' tokens.
  int* choice_indices;           ///< [token]: receives the index in `op.choices` that each came from.
  PackedTokens shared;           ///< Receives the shared expert's tokens, unless it is empty.
  std::span<int> work_counters;  ///< These are cleared for the GEMMs that follow.
};

void dispatch_tokens(Queue& queue, const MoeDispatch& dispatch);

// all_reduce.cu
/// `count` arrays, one after the other, that add up to the sum over all ranks.
struct Addends {
  const Bf16* values;
  int count;
};

/// `share` is [parts][rows][width].
void pack_share(Queue& queue, const AllReduce& op, Bf16* share);
void unpack_sum(Queue& queue, const AllReduce& op, const Addends& addends);

// soft_state.cu
/// `soft_embeddings` is the softmax's `exps` times the embedding table. This normalises and stores them.
void store_soft_state(Queue& queue, const Head& op, const float* soft_embeddings, const float* normalisers);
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
