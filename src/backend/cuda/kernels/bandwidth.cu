// The yardstick for a step's floor: how fast the card can read when it does nothing else.
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kThreads = 512;
constexpr int kLoads = 8;  // in flight for each thread

__global__ void read_kernel(const uint4* data, std::size_t count, unsigned* sink) {
  await_inputs();
  const std::size_t first = area(block_x(), kThreads * kLoads) + thread_index();
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const uint4 value = data[min(first + area(i, kThreads), count - 1)];
    bits |= value.x | value.y | value.z | value.w;
  }
  if (bits != 0) *sink = bits;  // so that the loads are kept
}

}  // namespace

void read_all(Queue& queue, const void* data, std::size_t bytes) {
  const std::size_t count = bytes / sizeof(uint4);
  launch(queue, "read", read_kernel, {dim3(ceil_div(count, area(kThreads, kLoads))), kThreads},
         static_cast<const uint4*>(data), count, queue.scratch<unsigned>(1));
}

}  // namespace fresco::cuda::sm80
