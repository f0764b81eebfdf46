// Ampere's asynchronous copies and tensor cores.
//
// In a 16 x 8 accumulator, lane `4 g + t` holds columns `2 t` and `2 t + 1` of row `g`, then those of row `g + 8`.
#pragma once

#include <cstdint>

namespace fresco::cuda::sm80 {

/// bf16 elements in the 16 bytes that one copy moves and one lane of `load_matrices` points at.
constexpr int kChunk = 8;

struct Fragment {
  std::uint32_t registers[4];
};

struct Accumulator {
  float values[4];
};

/// Keeps the compiler from working out what follows from this value ahead of a loop, only to spill it.
__device__ inline int afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts a copy of 16 bytes. If not `valid`, it writes zeros and reads nothing.
__device__ inline void copy_async(void* shared, const void* global, bool valid = true) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global),
               "r"(valid ? 16 : 0)
               : "memory");
}

/// The same to an address in shared memory.
__device__ inline void copy_async(std::uint32_t shared, const void* global) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(shared), "l"(global) : "memory");
}

/// The same through L1, for what the multiprocessor's other blocks copy too.
__device__ inline void copy_async_shared_by_blocks(void* shared, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
}

__device__ inline void await_own_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// A barrier for some of the block's warps. `name` is from 1 to 15.
__device__ inline void sync_threads(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/// Waits until this thread has at most `Pending` committed groups in flight.
template <int Pending>
__device__ void await_own_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// The same for the whole block.
template <int Pending>
__device__ void await_copies() {
  await_own_groups<Pending>();
  __syncthreads();
}

/// Four 8 x 8 matrices: lane `8 m + r` gives the address of row `r` of matrix `m`.
__device__ inline Fragment load_matrices(const void* row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.registers[0]), "=r"(f.registers[1]), "=r"(f.registers[2]), "=r"(f.registers[3])
               : "r"(shared_address(row))
               : "memory");
  return f;
}

__device__ inline Fragment load_matrices_transposed(const void* row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.registers[0]), "=r"(f.registers[1]), "=r"(f.registers[2]), "=r"(f.registers[3])
               : "r"(shared_address(row))
               : "memory");
  return f;
}

/// Where this lane points within a 16 x 16 tile, so that the four matrices come down and then across: the order of a
/// left operand, and of a right one that is loaded transposed.
__device__ inline int2 down_then_across(int lane) { return {.x = lane / 16 * kChunk, .y = lane % 16}; }

/// The order of a right operand that is stored one output column to a row.
__device__ inline int2 across_then_down(int lane) {
  return {.x = lane / 8 % 2 * kChunk, .y = lane / 16 * 8 + lane % 8};
}

__device__ inline void multiply_add(Accumulator& sum, const Fragment& a, std::uint32_t b0, std::uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sum.values[0]), "+f"(sum.values[1]), "+f"(sum.values[2]), "+f"(sum.values[3])
      : "r"(a.registers[0]), "r"(a.registers[1]), "r"(a.registers[2]), "r"(a.registers[3]), "r"(b0), "r"(b1));
}

/// A 16 x 16 x 16 product into two neighbouring accumulators.
__device__ inline void multiply_add(Accumulator* sums, const Fragment& a, const Fragment& b) {
  multiply_add(sums[0], a, b.registers[0], b.registers[1]);
  multiply_add(sums[1], a, b.registers[2], b.registers[3]);
}

/// At a depth of 32, from sm_89 on.
__device__ inline void multiply_add_e4m3([[maybe_unused]] Accumulator& sum, [[maybe_unused]] const Fragment& a,
                                         [[maybe_unused]] std::uint32_t b0, [[maybe_unused]] std::uint32_t b1) {
#if __CUDA_ARCH__ >= 890
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sum.values[0]), "+f"(sum.values[1]), "+f"(sum.values[2]), "+f"(sum.values[3])
      : "r"(a.registers[0]), "r"(a.registers[1]), "r"(a.registers[2]), "r"(a.registers[3]), "r"(b0), "r"(b1));
#else
  asm volatile("trap;");
#endif
}

__device__ inline void multiply_add_e4m3(Accumulator* sums, const Fragment& a, const Fragment& b) {
  multiply_add_e4m3(sums[0], a, b.registers[0], b.registers[1]);
  multiply_add_e4m3(sums[1], a, b.registers[2], b.registers[3]);
}

}  // namespace fresco::cuda::sm80
