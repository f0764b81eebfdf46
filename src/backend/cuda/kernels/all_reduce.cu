// The kernels before and after an all-reduce between ranks.
//
// The links between cards bound the exchange, so a rank's share travels as bf16: [parts][rows][width]. Part 0 is the
// branch. Part 1, if there is one, is the weighted sum of this rank's experts, which is fused with the packing.
//
// A block takes one row, and a thread four channels. Both kernels are bound by latency.
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/launch.cuh"

namespace fresco::cuda {
namespace {

static_assert(kMaxHidden / 4 <= kMaxBlockThreads, "A block covers a row.");

/// `experts` has a `top_k` of 0 if there is no part 1.
__global__ void pack_share_kernel(const AllReduce op, const Experts experts, Bf16* share) {
  await_inputs();
  const int row = block_x();
  const int channel = 4 * thread_index();
  const std::size_t at = area(row, op.width) + channel;
  store4(share + at, load4(op.values + at));
  if (experts.routing.top_k == 0) return;

  float4 mixture{};
  for (int index = row * experts.routing.top_k; index < (row + 1) * experts.routing.top_k; ++index) {
    const Choice choice = experts.routing.choices[index];
    if (!experts.holds(choice.expert)) continue;
    mixture = mixture + load4(experts.out + area(index, op.width) + channel) * choice.weight;
  }
  store4(share + area(op.rows, op.width) + at, mixture);
}

/// The grid is [rows][parts].
__global__ void unpack_sum_kernel(const AllReduce op, const Addends addends) {
  await_inputs();
  const std::size_t at = area(block_x(), op.width) + 4 * thread_index();
  float4 sum{};
  for (int i = 0; i < addends.count; ++i) {
    const Bf16* addend = addends.values + (i * op.parts() + block_y()) * area(op.rows, op.width);
    sum = sum + load4(addend + at);
  }
  if (block_y() == 0) {
    store4(op.values + at, sum);
  } else {
    store4(op.mixture + at, sum);
  }
}

}  // namespace

void pack_share(Queue& queue, const AllReduce& op, Bf16* share) {
  const Experts experts = op.experts != nullptr ? *op.experts : Experts{};
  launch(queue, "all_reduce.pack", pack_share_kernel, {dim3(op.rows), op.width / 4}, op, experts, share);
}

void unpack_sum(Queue& queue, const AllReduce& op, const Addends& addends) {
  launch(queue, "all_reduce.sum", unpack_sum_kernel, {dim3(op.rows, op.parts()), op.width / 4}, op, addends);
}

}  // namespace fresco::cuda
