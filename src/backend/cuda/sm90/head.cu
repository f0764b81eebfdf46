// The head's GEMM: logits[canvas rows][vocabulary] = in[canvas rows][hidden] tableᵀ. It is the GEMM of
// plain_pipeline.cuh with the softmax as its epilogue, in tiles of 256 tokens. It is bound by the tensor cores, which
// idle in the epilogue.
#include "backend/cuda/device/softmax_epilogue.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/plain_pipeline.cuh"

namespace fresco::cuda::sm90 {
namespace {

__global__ void __launch_bounds__(kPlainThreads, 1)
    logits_kernel(const __grid_constant__ PlainWork work, const __grid_constant__ Head op,
                  const __grid_constant__ FusedHead head) {
  run_plain_pipeline<false>(work, [&](const PlainItem& item, auto multiply) {
    const SoftmaxEpilogue epilogue(op, item.first_row + kMmaM * warp_index());
    PlainSums logits;
    multiply(logits);
    epilogue.store(op, head, logits, item.tile);
  });
}

}  // namespace

FusedHead fused_head(Queue& queue, const Head& op, const HeadSoftmax& softmax) {
  const PlainWork work = describe_plain_work({.rows = op.batch.shape.canvas_rows, .in = op.in, .weight = op.table});
  const FusedHead head = FusedHead::of(queue, op, softmax, kPlainTileOutputs);
  launch(queue, "head.logits", logits_kernel, plain_launch_config(queue, work), work, op, head);
  return head;
}

}  // namespace fresco::cuda::sm90
