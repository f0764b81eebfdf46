// Measures how fast the card can read its memory when it does nothing else. The benchmark derives a step's least
// possible time from that. Each block reads one contiguous range of 64 KiB.
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kLoadsInFlight = 8;

__global__ void read_kernel(const uint4* data, std::size_t count, unsigned* sink) {
  await_inputs();
  const std::size_t first = area(block_x(), kThreads * kLoadsInFlight) + thread_index();
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    const uint4 value = data[min(first + area(i, kThreads), count - 1)];
    bits |= value.x | value.y | value.z | value.w;
  }
  if (bits != 0) *sink = bits;  // Without this, the compiler would remove the loads.
}

}  // namespace

void read_all(Queue& queue, const void* data, std::size_t bytes) {
  const std::size_t count = bytes / sizeof(uint4);
  const dim3 blocks(ceil_div(count, area(kThreads, kLoadsInFlight)));
  auto* sink = queue.scratch<unsigned>(1);
  launch(queue, "read", read_kernel, {blocks, kThreads}, static_cast<const uint4*>(data), count, sink);
}

}  // namespace fresco::cuda
