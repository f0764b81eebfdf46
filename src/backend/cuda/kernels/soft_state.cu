// The end of the head: what the next step is conditioned on goes into each canvas's slot. A block takes a row, and a
// thread four channels.
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kMostKept = 1024;
static_assert(kMostKept * kLeastSparseProbability > 1.01F, "room for rounding");

__device__ bool is_padding(const Head& op) { return op.batch.rows[block_x()].segment == kPadding; }

__device__ void keep(const Head& op, float4 mixture, float norm) {
  const Segment& segment = op.batch.segments[op.batch.rows[block_x()].segment];
  const int row = segment.slot * op.slots.length + block_x() - segment.first_row;
  store4(op.soft_state + area(row, op.table.columns) + 4 * thread_index(), mixture * (op.soft_scale * norm));
}

__global__ void keep_kernel(const Head op, const float* mixture, const float* norms) {
  await_inputs();
  if (!is_padding(op))
    keep(op, load4(mixture + area(block_x(), op.table.columns) + 4 * thread_index()), norms[block_x()]);
}

/// The likely tokens are found in any order, and summed in the order of their ids.
__global__ void gather_kernel(const Head op, const Bf16* all_weights, const float* norms) {
  __shared__ Token found[kMostKept];
  __shared__ Token sorted[kMostKept];
  __shared__ int count;
  if (thread_index() == 0) count = 0;
  __syncthreads();
  await_inputs();
  if (is_padding(op)) return;
  const Bf16* weights = all_weights + area(block_x(), op.table.rows);
  const float norm = norms[block_x()];
#pragma unroll 4
  for (Token first = 4 * thread_index(); first < op.table.rows; first += 4 * thread_count()) {
    if (peak(load4(weights + first)) * norm < kLeastSparseProbability) continue;
    for (Token token = first; token < first + 4; ++token) {
      if (to_float(weights[token]) * norm >= kLeastSparseProbability) found[atomicAdd(&count, 1) % kMostKept] = token;
    }
  }
  __syncthreads();
  const int kept = min(count, kMostKept);
  for (int i = thread_index(); i < kept; i += thread_count()) {
    int rank = 0;
    for (int other = 0; other < kept; ++other) rank += found[other] < found[i] ? 1 : 0;
    sorted[rank] = found[i];
  }
  __syncthreads();
  float4 mixture{};
#pragma unroll 4
  for (int i = 0; i < kept; ++i)
    mixture = mixture + load4(op.table.row(sorted[i]) + 4 * thread_index()) * to_float(weights[sorted[i]]);
  keep(op, mixture, norm);
}

}  // namespace

void keep_soft_state(Queue& queue, const Head& op, const float* mixture, const float* norms) {
  launch(queue, "head.keep", keep_kernel, {dim3(op.batch.shape.canvas_rows), op.table.columns / 4}, op, mixture, norms);
}

void gather_soft_state(Queue& queue, const Head& op, const Bf16* weights, const float* norms) {
  launch(queue, "head.gather", gather_kernel, {dim3(op.batch.shape.canvas_rows), op.table.columns / 4}, op, weights,
         norms);
}

}  // namespace fresco::cuda::sm80
