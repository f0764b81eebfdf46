// The CPU's operations. Work is cut by the problem's size alone, so results do not depend on the thread count.
#pragma once

#include <optional>

#include "backend/cpu/panels.h"
#include "backend/rank_group.h"
#include "backend/vision_operations.h"
#include "base/thread_pool.h"

namespace fresco::cpu {

/// What operations share. Nothing in it lasts from one to the next.
struct Workshop {
  explicit Workshop(std::optional<int> threads) : pool(threads) {}

  /// Dense bf16 rows as panels, in `input`.
  Panels pack(const Bf16* in, int rows, int channels);

  ThreadPool pool;
  Scratch input;
  Scratch middle;
  Scratch output;
};

void embed(Workshop& shop, const Embed& op);
void linear(Workshop& shop, const Linear& op);
void add_rms_norm(Workshop& shop, const AddRmsNorm& op);
void attention(Workshop& shop, const Attention& op);
void gated_mlp(Workshop& shop, const GatedMlp& op);
void route(Workshop& shop, const Route& op);
void experts(Workshop& shop, const Experts& op);
void all_reduce(Workshop& shop, const AllReduce& op, RankGroup& group, int rank);
void head(Workshop& shop, const Head& op);
void accept(Workshop& shop, const Accept& op);
void cut_patches(Workshop& shop, const CutPatches& op);
void patch_attention(Workshop& shop, const PatchAttention& op);
void pool_patches(Workshop& shop, const PoolPatches& op);

/// The factor that `norm` multiplies these values by.
float norm_factor(const float* values, int count, float epsilon);

}  // namespace fresco::cpu
