// Every operation reuses one block of scratch, so the largest operation decides its size. Each function here bounds
// what one operation takes from `Queue::scratch`, over all architectures and encodings.
#include "backend/cuda/memory_costs.h"

#include <algorithm>

#include "base/limits.h"
#include "base/numbers.h"

namespace fresco::cuda {
namespace {

constexpr std::size_t kMebibyte = 1U << 20U;

/// The CUDA context and cuBLASLt's workspace.
constexpr std::size_t kDriverBytes = 768 * kMebibyte;
/// For graphs, kernels' code, and the driver's rounding of each allocation up to 2 MiB. It also covers the scratch of
/// split attention, which is under 10 MB because keys are split only until each SM has a block.
constexpr std::size_t kOverheadBytes = 208 * kMebibyte;
/// For the buffers that NCCL may allocate at its first all-reduce.
constexpr std::size_t kCollectiveBytes = 80 * kMebibyte;

/// More slots give more shapes of batch, and each shape has a graph. This allowance grows with the slots' rows.
constexpr std::size_t kGraphBytesPerCanvasRow = 11U << 10U;

/// A row has its logits in float32, its probabilities in bf16, and its self-conditioning in float32.
std::size_t head_bytes(const OperationSizes& sizes) {
  // The softmax keeps a maximum and three sums for each chunk of the vocabulary. The fused kernel keeps more of these,
  // but no logits.
  constexpr int kChunkTokens = 4096;
  constexpr std::size_t kChunkBytes = 20;
  const std::size_t logits = sizes.vocabulary * (sizeof(float) + sizeof(Bf16));
  const std::size_t sums = ceil_div(sizes.vocabulary, kChunkTokens) * kChunkBytes + sizeof(float);
  return sizes.canvas_rows * (logits + sums + sizes.hidden * sizeof(float));
}

/// Through cuBLASLt, a row has its gate and up projections in float32, and their gated product in bf16.
std::size_t bf16_mlp_bytes(int rows, int width) { return area(rows, width) * (2 * sizeof(float) + sizeof(Bf16)); }

/// Each of a row's choices gets a copy of the row, and the expert's intermediate values twice: as a GEMM's output and
/// as the next GEMM's operand. The dense MLP and the router's scores are live at the same time.
std::size_t moe_bytes(const OperationSizes& sizes) {
  constexpr int kPaddingRows = 7;  // each expert's rows start at a multiple of 8
  const int expert_rows = sizes.rows * sizes.top_k + kPaddingRows * sizes.experts;
  const std::size_t routed = area(expert_rows, sizes.hidden + 2 * sizes.expert_width) * sizeof(Bf16);
  const std::size_t dense_operands = area(sizes.rows, sizes.hidden + sizes.mlp_width) * sizeof(Bf16);
  const std::size_t scores = area(sizes.rows, sizes.experts) * sizeof(float);
  return routed + dense_operands + bf16_mlp_bytes(sizes.rows, sizes.mlp_width) + scores;
}

/// A GEMM with tiled weights copies its input into the order of the tensor cores.
std::size_t linear_bytes(const OperationSizes& sizes) {
  return area(sizes.rows, std::max(sizes.hidden, sizes.attention_width)) * sizeof(Bf16);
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
        std::max({head_bytes(sizes), moe_bytes(sizes), linear_bytes(sizes), all_reduce_bytes(sizes, ranks_here),
                  bf16_mlp_bytes(sizes.vision.patches, sizes.vision.mlp_width), patch_attention_bytes(sizes.vision)});
    return largest_operation + sizes.canvas_rows * kGraphBytesPerCanvasRow;
  };
  return {.scratch_bytes = scratch_bytes,
          .overhead_bytes = kOverheadBytes + (ranks_here > 0 ? kCollectiveBytes : 0),
          .driver_bytes = kDriverBytes};
}

}  // namespace fresco::cuda
