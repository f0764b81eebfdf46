// Where a thread stands in its grid, and how it waits for other threads and for the previous kernel.
#pragma once

#include <cstddef>

#include "backend/cuda/launch/architecture.h"

namespace fresco::cuda {

constexpr unsigned kAllLanes = 0xFFFFFFFFU;

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int warp_index() { return thread_index() / kWarpSize; }
__device__ inline int warp_count() { return thread_count() / kWarpSize; }
__device__ inline int lane_index() { return thread_index() % kWarpSize; }
__device__ inline int block_x() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_y() { return static_cast<int>(blockIdx.y); }
__device__ inline int block_z() { return static_cast<int>(blockIdx.z); }
__device__ inline int block_count_x() { return static_cast<int>(gridDim.x); }

/// Waits for the previous kernel to end, and lets the next one start (programmatic dependent launch, on Hopper).
/// Before this call a kernel may read only the weights and the batch, and may write only shared memory.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Lets the next kernel start even before this one's `await_inputs`. That kernel's own wait still covers both.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A block has 16 barriers, and `__syncthreads` uses number 0.
constexpr int kFirstNamedBarrier = 1;
constexpr int kNamedBarriers = 15;

/// Synchronises the `threads` threads that call it with the same `index`, which is less than `kNamedBarriers`.
__device__ inline void sync_named_barrier(int index, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(kFirstNamedBarrier + index), "r"(threads) : "memory");
}

/// The same with a constant. A kernel that takes a barrier's number from a register claims all 16, and on sm_120 that
/// limits the blocks on an SM.
template <int Index>
__device__ void sync_named_barrier(int threads) {
  asm volatile("bar.sync %0, %1;" ::"n"(kFirstNamedBarrier + Index), "r"(threads) : "memory");
}

/// Counts as one of the `threads`, but does not wait.
__device__ inline void arrive_at_named_barrier(int index, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(kFirstNamedBarrier + index), "r"(threads) : "memory");
}

/// Synchronises them, and tells all of those threads whether `value` holds in any.
__device__ inline bool any_at_named_barrier(int index, int threads, bool value) {
  int any = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.b32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(kFirstNamedBarrier + index), "r"(threads), "r"(int{value})
               : "memory");
  return any != 0;
}

/// Adds one to a counter that blocks share, and returns the new count. Between two barriers, it makes the stores of
/// each block that has counted visible to the blocks that count later.
__device__ inline int count_arrival(int* counter) {
  int before = 0;
  asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
  return before + 1;
}

/// Returns `value`, but hides from the compiler where it came from. What is derived from the result is then computed
/// where it is used. Otherwise the compiler would hoist it out of a loop, and then have to spill it.
__device__ inline int prevent_hoisting(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

}  // namespace fresco::cuda
