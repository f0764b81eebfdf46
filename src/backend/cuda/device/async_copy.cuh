// Asynchronous copies from global to shared memory (cp.async), and prefetches into L2.
#pragma once

#include <cstdint>

#include "backend/cuda/device/threads.cuh"

namespace fresco::cuda {

constexpr int kChunkBf16 = 8;

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Loads 1, 2 or 4 words from a `shared_address`.
template <int Words>
__device__ void load_shared(std::uint32_t from, std::uint32_t* to) {
  if constexpr (Words == 1) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(to[0]) : "r"(from) : "memory");
  } else if constexpr (Words == 2) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "r"(from) : "memory");
  } else {
    static_assert(Words == 4);
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from)
                 : "memory");
  }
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

/// Starts to copy one word.
__device__ inline void copy_word_async(void* shared, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(shared)), "l"(global) : "memory");
}

/// Starts to bring the line at this address into L2.
__device__ inline void prefetch_line(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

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

}  // namespace fresco::cuda
