// Both ends of a sum over ranks. Shares travel as bf16, as the links between cards bound them: a row's values, and
// after all rows their mixtures. One block takes a row, and a thread four channels.
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"

namespace fresco::cuda::sm80 {
namespace {

/// `experts` has no choices if the sum has no mixture.
__global__ void pack_kernel(const AllReduce op, const Experts experts, Bf16* share) {
  await_inputs();
  const std::size_t at = area(block_x(), op.width) + 4 * thread_index();
  store4(share + at, load4(op.values + at));
  if (experts.top_k == 0) return;
  float4 sum{};
  for (int index = block_x() * experts.top_k; index < (block_x() + 1) * experts.top_k; ++index) {
    if (const Choice choice = experts.choices[index]; experts.holds(choice.expert))
      sum = sum + load4(experts.out + area(index, op.width) + 4 * thread_index()) * choice.weight;
  }
  store4(share + area(op.rows, op.width) + at, sum);
}

/// Blocks: rows, and the values or the mixtures.
__global__ void unpack_kernel(const AllReduce op, const Addends addends) {
  await_inputs();
  const std::size_t at = area(block_x(), op.width) + 4 * thread_index();
  float4 sum{};
  for (int i = 0; i < addends.count; ++i)
    sum = sum + load4(addends.values + (i * op.parts() + block_y()) * area(op.rows, op.width) + at);
  block_y() == 0 ? store4(op.values + at, sum) : store4(op.mixture + at, sum);
}

}  // namespace

void pack_share(Queue& queue, const AllReduce& op, Bf16* share) {
  launch(queue, "all_reduce.pack", pack_kernel, {dim3(op.rows), op.width / 4}, op,
         op.experts != nullptr ? *op.experts : Experts{}, share);
}

void unpack_sum(Queue& queue, const AllReduce& op, const Addends& addends) {
  launch(queue, "all_reduce.sum", unpack_kernel, {dim3(op.rows, op.parts()), op.width / 4}, op, addends);
}

}  // namespace fresco::cuda::sm80
