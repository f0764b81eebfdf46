// Launchers of the kernels that every card from sm_80 on can run. None needs more than 99 KiB of shared memory.
#pragma once

#include "backend/cuda/collective.h"
#include "backend/cuda/launch/gemm.h"
#include "backend/rules.h"
#include "backend/vision_operations.h"

namespace fresco::cuda::sm80 {

void embed(Queue& queue, const Embed& op);
void add_rms_norm(Queue& queue, const AddRmsNorm& op);

/// `gate_up` is [rows][2 width].
void apply_gate(Queue& queue, const float* gate_up, int rows, int width, Bf16* out);

/// Leaves the normed and rotated queries in `op.out`, where `attend` replaces them.
void rotate_and_cache(Queue& queue, const Attention& op);

/// Where attention left its results, if it split the keys: for each row, head and split.
struct Splits {
  int count;
  std::uint16_t* sums;  ///< Normalised, in half precision, which holds means of normed values better than bf16.
  float2* softmax;      ///< The top score and the mass.
};

Splits attend(Queue& queue, const Attention& op);
void join_splits(Queue& queue, const Attention& op, const Splits& splits);

void score_experts(Queue& queue, const Route& op, float* scores);
void choose_experts(Queue& queue, const Route& op, const float* scores);
void dispatch(Queue& queue, const Dispatch& dispatch);

/// The most tokens in a tile of a product.
inline constexpr int kTileTokens = 64;
/// Also clears `counter`, if there is one.
void make_operand(Queue& queue, const Bf16* in, int rows, const Operand& to, int* counter);
void multiply(Queue& queue, const char* name, const Product& product);

/// For at most `kFewRows`. `routed`, if there is one, is one of the two products of the experts of `op`.
void multiply_few(Queue& queue, const char* name, const FewRows& dense, const FewRows& routed = {},
                  const Experts& op = {});
/// The same for FP8 weights that are not tiled.
void multiply_few_fp8(Queue& queue, const Linear& op);

void quantise_rows(Queue& queue, const Bf16* in, int rows, int columns, const Fp8Rows& out);

/// `share` is [parts][rows][width].
void pack_share(Queue& queue, const AllReduce& op, Bf16* share);
void unpack_sum(Queue& queue, const AllReduce& op, const Addends& addends);

/// The compute capability, such as 89, whose code the current card runs.
int compiled_capability();

/// Whether softmax weights can be scaled without knowing their row's top: see logits.cuh.
inline bool has_plain_scale(const Head& op) {
  return !op.batch.shape.keeps_logits && op.softcap <= kLargestPlainSoftcap;
}

/// From logits before the softcap: each row's statistics and draw, and its softmax `weights`, with what normalises
/// them.
void summarise_logits(Queue& queue, const Head& op, const float* logits, Bf16* weights, float* norms);
/// Normalises `weights` times the table, and stores it in each canvas's slot.
void keep_soft_state(Queue& queue, const Head& op, const float* mixture, const float* norms);
/// The sparse form of that product, and of `keep_soft_state`.
void gather_soft_state(Queue& queue, const Head& op, const Bf16* weights, const float* norms);
void accept(Queue& queue, const Accept& op);

void cut_patches(Queue& queue, const CutPatches& op);
void patch_attention(Queue& queue, const PatchAttention& op);
void pool_patches(Queue& queue, const PoolPatches& op);

/// Reads `bytes` and does nothing else.
void read_all(Queue& queue, const void* data, std::size_t bytes);

}  // namespace fresco::cuda::sm80
