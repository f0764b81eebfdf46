// Launchers of the kernels that every card from sm_80 on can run. None needs more than 99 KiB of shared memory.
#pragma once

#include "backend/cuda/queue.h"
#include "backend/vision_operations.h"

namespace fresco::cuda::sm80 {

void embed(Queue& queue, const Embed& op);
void add_norm(Queue& queue, const AddNorm& op);

/// `gate_up` is [rows][2 width].
void apply_gate(Queue& queue, const float* gate_up, int rows, int width, Bf16* out);

/// Leaves the normed and rotated queries in `op.out`, where `attend` replaces them.
void rotate_and_cache(Queue& queue, const Attention& op);
void attend(Queue& queue, const Attention& op);

void choose_experts(Queue& queue, const Route& op, const float* scores);
void experts(Queue& queue, const Experts& op);

/// From logits before the softcap: each row's statistics and draw, and its softmax `weights`, the top one being 1.
void summarise_logits(Queue& queue, const Head& op, const float* logits, Bf16* weights);
/// Normalises `weights` times the table, and stores it in each canvas's slot.
void keep_soft_state(Queue& queue, const Head& op, const float* mixture);
void accept(Queue& queue, const Accept& op);

void cut_patches(Queue& queue, const CutPatches& op);
void patch_attention(Queue& queue, const PatchAttention& op);
void pool_patches(Queue& queue, const PoolPatches& op);

/// Reads `bytes` and does nothing else.
void read_all(Queue& queue, const void* data, std::size_t bytes);

}  // namespace fresco::cuda::sm80
