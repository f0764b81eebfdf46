// Hopper's asynchronous tensor-core instructions. One wgmma computes `sums[64][N] += A[64][K] B[K][N]` for a warpgroup,
// where K is 32 bytes. Each of its warps holds 16 rows of the sums, laid out as for mma.sync (see device/mma.cuh). B
// lies in shared memory, and A there or in registers.
#pragma once

#include <bit>

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/sm90/tensor_map.h"

namespace fresco::cuda::sm90 {

/// For a lambda with wgmmas in it. If any function call is left, the compiler runs them one at a time.
#define FRESCO_INLINE __attribute__((always_inline))

constexpr int kWgmmaM = 64;

/// Tells wgmma where an operand lies in shared memory, as swizzled rows of 128 bytes. This is the lower half of the
/// instruction's descriptor: the address at bit 0, and the leading offset at bit 16.
using MatrixDescriptor = std::uint32_t;

/// A descriptor counts in chunks. Adding `descriptor_offset(bytes)` to it moves it on by that many bytes.
constexpr __device__ int descriptor_offset(int bytes) { return bytes / kChunkBytes; }

/// `box_bytes` matters only for an operand that is read transposed: it is the distance from one box of 64 columns to
/// the next.
__device__ inline MatrixDescriptor describe_matrix(const void* rows, int box_bytes = kChunkBytes) {
  constexpr std::uint32_t kAddressMask = 0x3FFFF;
  return (shared_address(rows) & kAddressMask) / kChunkBytes | (descriptor_offset(box_bytes) << 16U);
}

/// The upper half has the stride of eight rows at bit 32, and the swizzle at bit 62.
__device__ inline std::uint64_t whole_descriptor(MatrixDescriptor lower_half) {
  constexpr std::uint32_t kUpperHalf = 1U << 30U | descriptor_offset(8 * kBoxRowBytes);
  std::uint64_t whole = 0;
  asm("mov.b64 %0, {%1, %2};" : "=l"(whole) : "r"(lower_half), "n"(kUpperHalf));
  return whole;
}

/// Keeps the compiler from moving any use of these registers across this point, and so into a wgmma that is in flight.
template <int Count>
__device__ void fence_registers(Accumulator (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+f"(sums[i / 4].values[i % 4])::"memory");
}

template <int Count>
__device__ void fence_registers(Fragment (&fragments)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+r"(fragments[i / 4].registers[i % 4])::"memory");
}

/// Must precede a wgmma whose registers other instructions have written.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes the commit group of the wgmmas that were started since the last call.
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` commit groups are in flight.
template <int Pending = 0>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// A wgmma must name each of its accumulator registers. For a given N, FRESCO_SUMS_N lists them as operands of the asm
// statement, and FRESCO_NAMES_N lists their numbers within its text.
#define FRESCO_SUMS_8(i) \
  "+f"(sums[i].values[0]), "+f"(sums[i].values[1]), "+f"(sums[i].values[2]), "+f"(sums[i].values[3])
#define FRESCO_SUMS_16(i) FRESCO_SUMS_8(i), FRESCO_SUMS_8((i) + 1)
#define FRESCO_SUMS_32(i) FRESCO_SUMS_16(i), FRESCO_SUMS_16((i) + 2)
#define FRESCO_SUMS_64(i) FRESCO_SUMS_32(i), FRESCO_SUMS_32((i) + 4)
#define FRESCO_SUMS_128(i) FRESCO_SUMS_64(i), FRESCO_SUMS_64((i) + 8)
#define FRESCO_SUMS_256(i) FRESCO_SUMS_128(i), FRESCO_SUMS_128((i) + 16)
#define FRESCO_SUMS_48(i) FRESCO_SUMS_32(i), FRESCO_SUMS_16((i) + 4)
#define FRESCO_SUMS_96(i) FRESCO_SUMS_64(i), FRESCO_SUMS_32((i) + 8)
#define FRESCO_SUMS_192(i) FRESCO_SUMS_128(i), FRESCO_SUMS_64((i) + 16)
#define FRESCO_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define FRESCO_NAMES_32 FRESCO_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define FRESCO_NAMES_48 FRESCO_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define FRESCO_NAMES_64 FRESCO_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define FRESCO_NAMES_96 FRESCO_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define FRESCO_NAMES_128 FRESCO_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define FRESCO_NAMES_192                                             \
  FRESCO_NAMES_128                                                   \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define FRESCO_NAMES_256                                                         \
  FRESCO_NAMES_192                                                               \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

// The operands that follow the sums: A in four registers or as a descriptor, then B, and whether to add to the sums.
#define FRESCO_AFTER_16(f) f(16, "%8", "%9", "%10", "%11", "%12", "%13")
#define FRESCO_AFTER_32(f) f(32, "%16", "%17", "%18", "%19", "%20", "%21")
#define FRESCO_AFTER_64(f) f(64, "%32", "%33", "%34", "%35", "%36", "%37")
#define FRESCO_AFTER_128(f) f(128, "%64", "%65", "%66", "%67", "%68", "%69")
#define FRESCO_AFTER_256(f) f(256, "%128", "%129", "%130", "%131", "%132", "%133")
#define FRESCO_AFTER_48(f) f(48, "%24", "%25", "%26", "%27", "%28", "%29")
#define FRESCO_AFTER_96(f) f(96, "%48", "%49", "%50", "%51", "%52", "%53")
#define FRESCO_AFTER_192(f) f(192, "%96", "%97", "%98", "%99", "%100", "%101")
#define FRESCO_EACH_WIDTH(f) \
  FRESCO_AFTER_16(f)         \
  FRESCO_AFTER_32(f)         \
  FRESCO_AFTER_48(f) FRESCO_AFTER_64(f) FRESCO_AFTER_96(f) FRESCO_AFTER_128(f) FRESCO_AFTER_192(f) FRESCO_AFTER_256(f)

// The two immediates after the predicate negate neither A nor B. For bf16, `transposed` follows with one more for each
// operand in shared memory.
#define FRESCO_WGMMA(n, types, operands, add, transposed, ...)                                             \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " add ", 0; wgmma.mma_async.sync.aligned.m64n" #n types \
               " {" FRESCO_NAMES_##n "}, " operands ", add, 1, 1" transposed "; }"                         \
               : FRESCO_SUMS_##n(0)                                                                        \
               : __VA_ARGS__, "l"(whole_descriptor(b)), "r"(int{accumulates}))

#define FRESCO_A_IN_REGISTERS "r"(a.registers[0]), "r"(a.registers[1]), "r"(a.registers[2]), "r"(a.registers[3])
#define FRESCO_FROM_REGISTERS(n, a0, a1, a2, a3, b_name, add)                                                          \
  if constexpr (N == (n) && Type == BOperand::bf16) {                                                                  \
    FRESCO_WGMMA(n, "k16.f32.bf16.bf16", "{" a0 "," a1 "," a2 "," a3 "}, " b_name, add, ", 0", FRESCO_A_IN_REGISTERS); \
  } else if constexpr (N == (n)) {                                                                                     \
    FRESCO_WGMMA(n, "k16.f32.bf16.bf16", "{" a0 "," a1 "," a2 "," a3 "}, " b_name, add, ", 1", FRESCO_A_IN_REGISTERS); \
  }

#define FRESCO_FROM_SHARED(n, a_name, b_name, add, ...)                                                \
  if constexpr (N == (n) && Type == BOperand::e4m3) {                                                  \
    FRESCO_WGMMA(n, "k32.f32.e4m3.e4m3", a_name ", " b_name, add, "", "l"(whole_descriptor(a)));       \
  } else if constexpr (N == (n) && Type == BOperand::bf16) {                                           \
    FRESCO_WGMMA(n, "k16.f32.bf16.bf16", a_name ", " b_name, add, ", 0, 0", "l"(whole_descriptor(a))); \
  } else if constexpr (N == (n)) {                                                                     \
    FRESCO_WGMMA(n, "k16.f32.bf16.bf16", a_name ", " b_name, add, ", 0, 1", "l"(whole_descriptor(a))); \
  }

/// B is stored [N][K], or [K][N] if it is transposed. A has the same type.
enum class BOperand : std::uint8_t { e4m3, bf16, bf16_transposed };

constexpr bool is_wgmma_width(int n) {
  return n == 48 || n == 96 || n == 192 || (n >= 16 && n <= 256 && std::has_single_bit(static_cast<unsigned>(n)));
}

// NOLINTBEGIN(bugprone-branch-clone): the branches differ only in their asm text
/// Starts a wgmma whose A lies in registers. The warp stalls until the tensor cores have read them.
template <int N, BOperand Type = BOperand::bf16>
__device__ void wgmma(Accumulator* sums, const Fragment& a, MatrixDescriptor b, bool accumulates = true) {
  static_assert(is_wgmma_width(N) && Type != BOperand::e4m3);
  FRESCO_EACH_WIDTH(FRESCO_FROM_REGISTERS)
}

/// Starts a wgmma whose A lies in shared memory, as [M][K]. Unless it `accumulates`, it overwrites the sums.
template <int N, BOperand Type = BOperand::bf16>
__device__ void wgmma(Accumulator* sums, MatrixDescriptor a, MatrixDescriptor b, bool accumulates = true) {
  static_assert(is_wgmma_width(N));
  FRESCO_EACH_WIDTH(FRESCO_FROM_SHARED)
}
// NOLINTEND(bugprone-branch-clone)

}  // namespace fresco::cuda::sm90
