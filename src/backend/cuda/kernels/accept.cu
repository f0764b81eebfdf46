// The end of a diffusion step: which of a canvas's rows keep their draw, whether its block of text has settled, and the
// next step's input. The rules are those of backend/rules.h, which the CPU runs too.
//
// A thread block takes one segment, and a thread one row at a time. The kernel is bound by latency.
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"
#include "backend/rules.h"

namespace fresco::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) accept_kernel(const Accept op) {
  __shared__ CanvasRow shared_rows[kThreads];
  static_assert(sizeof shared_rows <= kStaticSharedBytes);
  const Segment segment = op.batch.segments[block_x()];
  await_inputs();
  if (segment.kind != SegmentKind::canvas) return;
  const Denoising& rule = segment.denoising;
  CanvasRow* global_rows = op.slots.rows(segment.slot);

  const auto apply_rules = [&](CanvasRow* rows) {
    for (int i = thread_index(); i < segment.length; i += kThreads) {
      rows[i].accepted = is_accepted(rule, rows, segment.length, i);
    }
    __syncthreads();
    if (thread_index() == 0) judge(rule, rows, segment.length, op.slots.status(segment.slot));
    __syncthreads();
    for (int i = thread_index(); i < segment.length; i += kThreads) {
      advance(rule, rows[i], i, input_token(op.batch, op.slots, segment, i), op.vocabulary);
      global_rows[i] = rows[i];
    }
  };

  // Each row's decision reads all rows, so they are copied to shared memory if they fit.
  if (segment.length > kThreads) return apply_rules(global_rows);
  if (thread_index() < segment.length) shared_rows[thread_index()] = global_rows[thread_index()];
  __syncthreads();
  apply_rules(shared_rows);
}

}  // namespace

void accept(Queue& queue, const Accept& op) {
  launch(queue, "accept", accept_kernel, {dim3(op.batch.shape.segments), kThreads}, op);
}

}  // namespace fresco::cuda
