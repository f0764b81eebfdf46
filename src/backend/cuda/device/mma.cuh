// A warp's tensor-core instructions: mma.sync, and ldmatrix, which loads its operands.
//
// An mma computes `accumulator[16][8] += A[16][K] B[K][8]`, where K is 32 bytes. Lane `t` of quad `g` holds:
//
//                columns 2 t, 2 t + 1
//   row g        values[0], values[1]     These are the lane's half 0.
//   row g + 8    values[2], values[3]     These are the lane's half 1.
//
// A wider result is an array of accumulators, each of which is called an N tile.
#pragma once

#include <cstdint>

#include "backend/cuda/device/async_copy.cuh"

namespace fresco::cuda {

constexpr int kMmaM = 16;
constexpr int kMmaN = 8;
constexpr int kMmaK = 16;  ///< For bf16.
constexpr int kMmaKBytes = 32;
/// How far a lane's second row lies below its first.
constexpr int kMmaHalfM = kMmaM / 2;

/// A lane's part of an A operand, or of the B operands of two N tiles. For A, register `2 i + half` holds the lane's
/// word `i` of the row in that half.
struct Fragment {
  std::uint32_t registers[4];
};

struct Accumulator {
  float values[4];
};

/// Loads four 8 x 8 matrices of bf16. Lane `8 m + r` gives the address of row `r` of matrix `m`.
__device__ inline Fragment ldmatrix(const void* row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.registers[0]), "=r"(f.registers[1]), "=r"(f.registers[2]), "=r"(f.registers[3])
               : "r"(shared_address(row))
               : "memory");
  return f;
}

__device__ inline Fragment ldmatrix_transposed(const void* row) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.registers[0]), "=r"(f.registers[1]), "=r"(f.registers[2]), "=r"(f.registers[3])
               : "r"(shared_address(row))
               : "memory");
  return f;
}

/// Where a lane points within 16 x 16 values.
struct LdmatrixPlace {
  int column;
  int row;
};

/// For `ldmatrix` of a B operand that is stored [N][K], as keys and packed tokens are.
__device__ inline LdmatrixPlace place_in_nk() {
  const int lane = lane_index();
  return {.column = lane / 8 % 2 * kChunkBf16, .row = lane / 16 * 8 + lane % 8};
}

/// For `ldmatrix_transposed` of a B operand that is stored [K][N], as values are.
__device__ inline LdmatrixPlace place_in_kn() {
  const int lane = lane_index();
  return {.column = lane / 16 * kChunkBf16, .row = lane % 16};
}

__device__ inline void mma_bf16(Accumulator& sum, const Fragment& a, std::uint32_t b0, std::uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sum.values[0]), "+f"(sum.values[1]), "+f"(sum.values[2]), "+f"(sum.values[3])
      : "r"(a.registers[0]), "r"(a.registers[1]), "r"(a.registers[2]), "r"(a.registers[3]), "r"(b0), "r"(b1));
}

/// Adds to two neighbouring N tiles.
__device__ inline void mma_bf16(Accumulator* sums, const Fragment& a, const Fragment& b) {
  mma_bf16(sums[0], a, b.registers[0], b.registers[1]);
  mma_bf16(sums[1], a, b.registers[2], b.registers[3]);
}

/// Needs sm_89. The host never chooses a kernel that calls it on an older card.
__device__ inline void mma_e4m3([[maybe_unused]] Accumulator& sum, [[maybe_unused]] const Fragment& a,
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

/// Adds to two neighbouring N tiles.
__device__ inline void mma_e4m3(Accumulator* sums, const Fragment& a, const Fragment& b) {
  mma_e4m3(sums[0], a, b.registers[0], b.registers[1]);
  mma_e4m3(sums[1], a, b.registers[2], b.registers[3]);
}

struct IntegerSums {
  int values[4];
};

/// For 32 columns of int8. Each sum starts from `first`.
__device__ inline IntegerSums mma_int8(const Fragment& a, std::uint32_t b0, std::uint32_t b1, int first) {
  IntegerSums sums;
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, "
      "%10};"
      : "=r"(sums.values[0]), "=r"(sums.values[1]), "=r"(sums.values[2]), "=r"(sums.values[3])
      : "r"(a.registers[0]), "r"(a.registers[1]), "r"(a.registers[2]), "r"(a.registers[3]), "r"(b0), "r"(b1),
        "r"(first));
  return sums;
}

/// The same for 16 columns, which are one word of each of the lane's rows.
__device__ inline IntegerSums mma_int8(std::uint32_t upper, std::uint32_t lower, std::uint32_t b, int first) {
  IntegerSums sums;
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
      : "=r"(sums.values[0]), "=r"(sums.values[1]), "=r"(sums.values[2]), "=r"(sums.values[3])
      : "r"(upper), "r"(lower), "r"(b), "r"(first));
  return sums;
}

/// Adds what another warp has computed for the same place.
__device__ inline Accumulator operator+(const Accumulator& own, float4 other) {
  return {{own.values[0] + other.x, own.values[1] + other.y, own.values[2] + other.z, own.values[3] + other.w}};
}

}  // namespace fresco::cuda
