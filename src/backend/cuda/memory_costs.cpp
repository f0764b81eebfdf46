// Every operation reuses one block of scratch, so the largest operation decides its size. Each function here bounds
// what one operation takes from `Queue::scratch`, over all architectures and encodings.
#include "backend/cuda/memory_costs.h"

#include <algorithm>

#include "backend/cuda/launch/plain_gemm.h"
#include "backend/operations.h"
#include "backend/vision_operations.h"
#include "base/limits.h"
#include "base/numbers.h"

namespace fresco::cuda {
namespace {

constexpr std::size_t kMebibyte = 1U << 20U;

/// The CUDA context, and the code of all kernels.
constexpr std::size_t kDriverBytes = 768 * kMebibyte;
/// For graphs, kernels' code, and the driver's rounding of each allocation up to 2 MiB.
constexpr std::size_t kOverheadBytes = 208 * kMebibyte;
/// For the buffers that NCCL may allocate at its first all-reduce.
constexpr std::size_t kCollectiveBytes = 80 * kMebibyte;

constexpr std::size_t kGraphBytesPerCanvasRow = 11U << 10U;

/// The counters of a whole pass, which are mostly attention's, and the padding between pieces of scratch.
std::size_t counter_bytes(const OperationSizes& sizes) { return 2 * kMebibyte + area(sizes.rows, 512); }

/// A row has its probabilities in bf16, and each split of its self-conditioning. Some may have their logits in float32.
std::size_t head_bytes(const OperationSizes& sizes) {
  // The softmax keeps a maximum and three sums for each tile of the vocabulary. A batch may need both kinds of kernel.
  const std::size_t sums =
      ceil_div(sizes.vocabulary, 64) * 32 + ceil_div(sizes.vocabulary, 4096) * 20 + sizeof(float) + 2 * sizeof(int);
  const std::size_t logits = area(std::min(sizes.canvas_rows, kStoredLogitRows), sizes.vocabulary) * sizeof(float);
  return logits + sizes.canvas_rows *
                      (sizes.vocabulary * sizeof(Bf16) + sums + area(kMaxPlainSplits, sizes.hidden) * sizeof(float));
}

/// With row-major matrices, a row has its gate and up projections in float32, and their gated product in bf16.
std::size_t plain_mlp_bytes(int rows, int width) {
  return area(std::min(rows, kPlainMlpRows), width) * (2 * sizeof(float) + sizeof(Bf16));
}

/// The matrices that one operation of the vision tower copies from host RAM.
std::size_t tower_matrix_bytes(const OperationSizes& sizes) {
  const OperationSizes::Vision& vision = sizes.vision;
  const int rows = std::max({3 * vision.mlp_width, 3 * vision.heads * kPatchHeadSize, kPatchValues, sizes.hidden});
  return vision.waits_in_host ? area(rows, vision.hidden) * sizeof(Bf16) : 0;
}

/// The intermediate values of a row's experts and of the dense MLP. The router's scores are live at the same time, and
/// so are two inputs in int8, each of which is smaller than in bf16.
std::size_t moe_bytes(const OperationSizes& sizes) {
  const std::size_t intermediate =
      area(sizes.rows, sizes.top_k * sizes.expert_width + sizes.mlp_width + 2 * sizes.hidden) * sizeof(Bf16);
  return intermediate + area(sizes.rows, sizes.experts) * sizeof(float) + sizes.fetched_bytes;
}

/// With deltas, an MLP has the shrunk values of its three projections, and its intermediate values also in int8. A
/// projection has no more than that, and an input in int8 that is smaller than attention's queries.
std::size_t lora_bytes(const OperationSizes& sizes) {
  if (sizes.lora_rank == 0) return 0;
  return area(sizes.rows, kMaxLoraParts * sizes.lora_rank + sizes.mlp_width) * sizeof(Bf16);
}

/// The queries, and room for a partial result in each block of the grid (see launch/attention_plan.h).
std::size_t attention_bytes(const OperationSizes& sizes) {
  constexpr std::size_t kBlockBytes = 65U << 10U;
  constexpr int kBlockValues = 128 * 256;
  // A slot's canvas or token may take a block on each SM of a large card twice over, and a prompt some part tiles.
  constexpr int kSlotBlocks = 400;
  const std::size_t values = area(sizes.rows, sizes.attention_width);
  return values * sizeof(Bf16) + (values / kBlockValues + area(sizes.slots, kSlotBlocks)) * kBlockBytes;
}

/// A share is the dense branch and the experts' mixture. A rank holds its own, and one from each rank on the card.
std::size_t all_reduce_bytes(const OperationSizes& sizes, int ranks_here) {
  if (ranks_here == 0) return 0;
  const std::size_t share = 2 * area(sizes.rows, sizes.hidden) * sizeof(Bf16);
  return (1 + ranks_here) * share;
}

/// Queries, keys and values in bf16, with each head padded for the tensor cores and against bank conflicts.
std::size_t patch_attention_bytes(const OperationSizes::Vision& vision) {
  constexpr int kPaddedHeadSize = round_up(kPatchHeadSize, 16) + 8;
  return area(3 * vision.heads * vision.patches, kPaddedHeadSize) * sizeof(Bf16);
}

}  // namespace

MemoryCosts memory_costs(int ranks_here) {
  const auto scratch_bytes = [ranks_here](const OperationSizes& sizes) {
    const std::size_t largest_operation =
        std::max({head_bytes(sizes), std::max(moe_bytes(sizes), attention_bytes(sizes)) + lora_bytes(sizes),
                  all_reduce_bytes(sizes, ranks_here),
                  plain_mlp_bytes(sizes.vision.patches, sizes.vision.mlp_width) + tower_matrix_bytes(sizes),
                  patch_attention_bytes(sizes.vision)});
    return largest_operation + counter_bytes(sizes);
  };
  return {.scratch_bytes = scratch_bytes,
          .overhead_bytes = kOverheadBytes + (ranks_here > 0 ? kCollectiveBytes : 0),
          .canvas_row_bytes = kGraphBytesPerCanvasRow,
          .driver_bytes = kDriverBytes,
          .spare_experts = kExpertsCopiedAhead};
}

MemoryUse memory_use(const DeviceTraits& device, const MemoryInfo& info, std::size_t available_ram_bytes) {
  const std::size_t free =
      device.shares_host_memory ? std::min(available_ram_bytes, info.total_bytes) : info.free_bytes;
  // Nothing is freed while a model is loaded, so what is in use now is the peak.
  return {.free_bytes = free, .peak_bytes = info.total_bytes - free};
}

}  // namespace fresco::cuda
