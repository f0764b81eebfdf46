// Rounds a GEMM's input to int8. A thread takes eight values. It is bound by latency, and in a prefill by memory.
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm80/kernels.h"
#include "backend/cuda/sm80/round_to_int8.cuh"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadValues = 8;
constexpr int kTileValues = sizeof(Int8Tokens::codes);

__global__ void __launch_bounds__(kThreads)
    round_kernel(const Bf16* values, std::size_t count, int reader_groups, Int8Tokens* to) {
  await_inputs();
  const std::size_t first = (area(block_x(), kThreads) + thread_index()) * kThreadValues;
  const bool exists = first < count;
  store_as_int8(exists ? load8(values + first) : Float8{}, reader_groups, exists ? to + first / kTileValues : nullptr);
}

}  // namespace

void round_to_int8(Queue& queue, const Bf16* values, std::size_t count, int reader_groups, Int8Tokens* to) {
  const dim3 blocks(ceil_div<std::size_t>(count, area(kThreads, kThreadValues)));
  launch(queue, "round_to_int8", round_kernel, {blocks, kThreads}, values, count, reader_groups, to);
}

}  // namespace fresco::cuda::sm80
