// The embedding lookup, which starts the residual stream: [rows][hidden] in float32.
//
// A block takes one row, and a thread four channels. For a canvas row, the kernel also fetches the self-conditioning
// input that the last step's head left. It moves little data, so it is bound by latency.
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

static_assert(kMaxHidden / 4 <= kMaxBlockThreads, "A block covers a row.");

__global__ void embed_kernel(const Embed op) {
  await_inputs();
  const int row = block_x();
  const int hidden = op.table.columns;
  const int channel = 4 * thread_index();
  if (op.batch.rows[row].segment == kPadding) return;
  const Segment& segment = op.batch.segments[op.batch.rows[row].segment];
  const int index = row - segment.first_row;

  if (segment.kind == SegmentKind::image) {
    const float* soft_token = op.soft_tokens + area(segment.first_soft_token + index, hidden);
    store4(op.out + area(row, hidden) + channel, load4(soft_token + channel));
    return;
  }
  const Token token = input_token(op.batch, op.slots, segment, index);
  store4(op.out + area(row, hidden) + channel, load4(op.table.row(token) + channel) * op.scale);

  if (segment.kind != SegmentKind::canvas) return;
  const float* soft_state = op.soft_state + area(segment.slot * op.slots.length + index, hidden) + channel;
  store4(op.soft_out + area(row, hidden) + channel, segment.denoising.step == 0 ? float4{} : load4(soft_state));
}

}  // namespace

void embed(Queue& queue, const Embed& op) {
  launch(queue, "embed", embed_kernel, {dim3(op.batch.shape.rows), op.table.columns / 4}, op);
}

}  // namespace fresco::cuda
