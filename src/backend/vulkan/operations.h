// Records each operation of the seam.
#pragma once

#include "backend/memory_costs.h"
#include "backend/operations.h"
#include "backend/vision_operations.h"
#include "backend/vulkan/recorder.h"

namespace fresco::vulkan {

// rowwise.cpp
void embed(Recorder& recorder, const Embed& op);
void add_rms_norm(Recorder& recorder, const AddRmsNorm& op);
void accept(Recorder& recorder, const Accept& op);
void cut_patches(Recorder& recorder, const CutPatches& op);
void pool_patches(Recorder& recorder, const PoolPatches& op);

// feed_forward.cpp
void linear(Recorder& recorder, const Linear& op);
void gated_mlp(Recorder& recorder, const GatedMlp& op);
void route(Recorder& recorder, const Route& op);
/// For offloaded experts, `loads_copy` gets a copy of their loads. It is otherwise null.
void experts(Recorder& recorder, const Experts& op, int* loads_copy);

// attention.cpp
void attention(Recorder& recorder, const Attention& op);
void patch_attention(Recorder& recorder, const PatchAttention& op);

// head.cpp
void head(Recorder& recorder, const Head& op);

// Upper bounds on the scratch that one operation of each of those files takes.
std::size_t feed_forward_scratch_bytes(const OperationSizes& sizes);
std::size_t attention_scratch_bytes(const OperationSizes& sizes);
std::size_t head_scratch_bytes(const OperationSizes& sizes);

}  // namespace fresco::vulkan
