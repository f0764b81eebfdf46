// Asynchronous copies from global to shared memory (cp.async), and prefetches into L2.
#pragma once

#include <cstdint>

#include "backend/cuda/device/threads.cuh"

namespace fresco::cuda {

/// A chunk is 16 bytes, which is what one cp.async moves and what one lane of an ldmatrix points at.
constexpr int kChunkBytes = 16;
constexpr int kChunkBf16 = 8;

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy a chunk, bypassing L1. If it is not `valid`, nothing is read and zeros are written.
__device__ inline void copy_async(void* shared, const void* global, bool valid = true) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global),
               "r"(valid ? kChunkBytes : 0)
               : "memory");
}

/// Starts to copy a chunk to a `shared_address`, bypassing L1.
__device__ inline void copy_async(std::uint32_t shared, const void* global) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(shared), "l"(global) : "memory");
}

/// Starts to copy a chunk through L1, which suits data that the SM's other blocks copy too.
__device__ inline void copy_async_cached(void* shared, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
}

/// Closes the commit group of the copies that this thread has started since the last call.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until this thread has at most `Pending` commit groups in flight.
template <int Pending>
__device__ void await_committed_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Waits for all of this thread's copies, committed or not.
__device__ inline void await_thread_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Waits for the committed copies of all of the block's threads.
__device__ inline void await_block_copies() {
  await_committed_copies<0>();
  __syncthreads();
}

__device__ inline void prefetch_to_l2(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

/// Asks for a range of whole chunks, so that memory is kept busy while the previous kernel ends. The block's first warp
/// does the work. Cards before Hopper do nothing.
__device__ inline void prefetch_range_to_l2([[maybe_unused]] const std::byte* data, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  constexpr int kLaneBytes = 4096;
  for (int at = kLaneBytes * thread_index(); warp_index() == 0 && at < bytes; at += kLaneBytes * kWarpSize) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data + at), "r"(min(kLaneBytes, bytes - at)));
  }
#endif
}

}  // namespace fresco::cuda
