// The CPU's operations. They divide their work into tasks by the problem's size alone, so results do not depend on the
// number of threads.
#pragma once

#include <optional>

#include "backend/cpu/panels.h"
#include "backend/rank_group.h"
#include "backend/vision_operations.h"
#include "base/thread_pool.h"

namespace fresco::cpu {

/// The threads and the scratch that all operations share. No contents last from one operation to the next. An operation
/// that starts to use more scratch must be added to memory_costs.cpp.
struct Workspace {
  explicit Workspace(std::optional<int> threads) : pool(threads) {}

  /// Converts row-major bf16 to panels in `input`.
  Panels pack(const Bf16* in, int rows, int channels);

  ThreadPool pool;
  Scratch input;
  Scratch middle;
  Scratch output;
  Scratch shrunk;
};

/// The most rows in one task of the MoE. A busy expert gets several tasks, so that it keeps no thread waiting.
inline constexpr int kExpertTaskRows = 96;

/// Into how many slices of the vocabulary the self-conditioning GEMM is split. Each gives a partial sum.
int vocabulary_slices(int vocabulary);

void embed(Workspace& workspace, const Embed& op);
void linear(Workspace& workspace, const Linear& op);
void add_rms_norm(Workspace& workspace, const AddRmsNorm& op);
void attention(Workspace& workspace, const Attention& op);
void gated_mlp(Workspace& workspace, const GatedMlp& op);
void route(Workspace& workspace, const Route& op);
void experts(Workspace& workspace, const Experts& op);
void all_reduce(Workspace& workspace, const AllReduce& op, RankGroup& group, int rank);
void head(Workspace& workspace, const Head& op);
void accept(Workspace& workspace, const Accept& op);
void cut_patches(Workspace& workspace, const CutPatches& op);
void patch_attention(Workspace& workspace, const PatchAttention& op);
void pool_patches(Workspace& workspace, const PoolPatches& op);

/// `1 / sqrt(mean(values²) + epsilon)`, which RMSNorm multiplies the values by.
float inverse_rms(const float* values, int count, float epsilon);
std::vector<float> widened(const Bf16* values, int count);

}  // namespace fresco::cpu
