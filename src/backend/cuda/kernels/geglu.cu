// GeGLU between the two GEMMs of an MLP whose matrices are not tiled. A thread takes four channels. The data lies in
// L2, so the kernel is bound by latency.
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kGegluThreads = 192;

/// The grid is [tokens][runs of channels].
__global__ void geglu_kernel(const float* gate_up, int width, Bf16* out) {
  await_inputs();
  const int channel = 4 * (block_y() * thread_count() + thread_index());
  if (channel >= width) return;
  const float4 gate = load4(gate_up + area(block_x(), 2 * width) + channel);
  const float4 up = load4(gate_up + area(block_x(), 2 * width) + width + channel);
  store4(out + area(block_x(), width) + channel,
         {geglu(gate.x, up.x), geglu(gate.y, up.y), geglu(gate.z, up.z), geglu(gate.w, up.w)});
}

}  // namespace

void apply_geglu(Queue& queue, const float* gate_up, int rows, int width, Bf16* out) {
  const dim3 blocks(rows, ceil_div(width / 4, kGegluThreads));
  launch(queue, "mlp.geglu", geglu_kernel, {blocks, kGegluThreads}, gate_up, width, out);
}

}  // namespace fresco::cuda
