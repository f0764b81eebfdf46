#include "backend/cpu/memory_costs.h"

#include <algorithm>

#include "backend/cpu/flash_tile.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/kernels.h"

namespace fresco::cpu {
namespace {

/// For threads' stacks, lists of tasks, and what the allocator keeps back.
constexpr std::size_t kOverheadBytes = 64U << 20U;

std::size_t panel_floats(int rows, int channels) { return area(round_up(rows, kPanelRows), channels); }

/// Each of the `Workspace`'s buffers grows to the most that any operation asks of it.
std::size_t shared_floats(const OperationSizes& sizes, bool all_reduces) {
  const OperationSizes::Vision& vision = sizes.vision;
  const int vision_attention_width = vision.heads * kPatchHeadSize;
  const std::size_t input = std::max({
      panel_floats(sizes.rows, std::max(sizes.hidden, sizes.attention_width)),
      panel_floats(vision.patches, std::max({kPatchValues, vision.hidden, vision_attention_width})),
  });
  const std::size_t middle = std::max({
      panel_floats(sizes.rows, sizes.mlp_width),
      panel_floats(sizes.canvas_rows, sizes.vocabulary),  // logits
      panel_floats(vision.patches, vision.mlp_width),
      area(vision.patches, vision_attention_width),  // keys and values, in bf16
  });
  const std::size_t output = std::max({
      area(sizes.rows, sizes.experts),                                                      // the router's scores
      panel_floats(sizes.canvas_rows, vocabulary_slices(sizes.vocabulary) * sizes.hidden),  // self-conditioning
      all_reduces ? 2 * area(sizes.rows, sizes.hidden) : 0,
  });
  const std::size_t shrunk = panel_floats(sizes.rows, kMaxLoraParts * sizes.lora_rank);
  return input + middle + output + shrunk;
}

/// Each thread keeps the output of one weight tile, the activations of one expert task, and one `FlashTile`.
std::size_t thread_floats(const OperationSizes& sizes) {
  const std::size_t gemm_tile = panel_floats(std::max(sizes.rows, sizes.vision.patches), kTileChannels);
  const std::size_t expert_task = panel_floats(kExpertTaskRows, sizes.hidden + sizes.expert_width);
  const std::size_t flash_tile = panel_floats(FlashTile::kMaxQueries, 2 * sizes.head_size + FlashTile::kMaxKeys);
  return gemm_tile + expert_task + flash_tile;
}

}  // namespace

MemoryCosts memory_costs(int threads, bool all_reduces) {
  const auto scratch_bytes = [=](const OperationSizes& sizes) {
    return (shared_floats(sizes, all_reduces) + threads * thread_floats(sizes)) * sizeof(float);
  };
  return {.scratch_bytes = scratch_bytes, .overhead_bytes = kOverheadBytes};
}

}  // namespace fresco::cpu
