// Hopper's asynchronous tensor-core instructions. One wgmma computes `sums[64][N] += A[64][K] B[K][N]` for a warpgroup,
// where K is 32 bytes. Each of its warps holds 16 rows of the sums, laid out as for mma.sync (see device/mma.cuh). B
// lies in shared memory, and A there or in registers.
#pragma once

#include "backend/cuda/device/mma.cuh"

namespace fresco::cuda::sm90 {

constexpr int kWgmmaM = 64;

/// Tells wgmma where an operand lies in shared memory.
using MatrixDescriptor = std::uint64_t;

/// A descriptor counts in chunks. Adding `descriptor_offset(bytes)` to it moves it on by that many bytes.
constexpr __device__ int descriptor_offset(int bytes) { return bytes / kChunkBytes; }

/// Describes swizzled rows of 128 or 64 bytes. `box_bytes` matters only for an operand that is read transposed: it is
/// the distance from one box of 64 columns to the next.
template <int RowBytes>
__device__ MatrixDescriptor describe_matrix(const void* rows, int box_bytes = kChunkBytes) {
  static_assert(RowBytes == 128 || RowBytes == 64);
  // The fields are: the address at bit 0, the leading offset at 16, the stride of eight rows at 32, the swizzle at 62.
  constexpr std::uint32_t kAddressMask = 0x3FFFF;
  constexpr std::uint64_t kStride = descriptor_offset(8 * RowBytes);
  constexpr std::uint64_t kSwizzle = RowBytes == 128 ? 1 : 2;
  constexpr std::uint64_t kUpperHalf = (kSwizzle << 62U) | (kStride << 32U);
  const std::uint32_t address = (shared_address(rows) & kAddressMask) / kChunkBytes;
  return kUpperHalf | (address | (descriptor_offset(box_bytes) << 16U));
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
#define FRESCO_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define FRESCO_NAMES_32 FRESCO_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define FRESCO_NAMES_64 FRESCO_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define FRESCO_NAMES_128                                             \
  FRESCO_NAMES_64                                                    \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define FRESCO_NAMES_256                                                         \
  FRESCO_NAMES_128                                                               \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"             \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"             \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define FRESCO_WGMMA(n, types, operands, ...)                                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {" FRESCO_NAMES_##n "}, " operands ";" \
               : FRESCO_SUMS_##n(0)                                                                  \
               : __VA_ARGS__)

// The immediates that end the instruction: add to the sums, and negate neither A nor B. For bf16, one more follows for
// each operand in shared memory, and says whether it is transposed.
#define FRESCO_ACCUMULATE ", 1, 1, 1"

#define FRESCO_A_AND_B "r"(a.registers[0]), "r"(a.registers[1]), "r"(a.registers[2]), "r"(a.registers[3]), "l"(b)
#define FRESCO_WGMMA_FROM_REGISTERS(n, operands)                                            \
  if constexpr (N == (n) && Type == BOperand::e4m3) {                                       \
    FRESCO_WGMMA(n, "k32.f32.e4m3.e4m3", operands FRESCO_ACCUMULATE, FRESCO_A_AND_B);       \
  } else if constexpr (N == (n) && Type == BOperand::bf16) {                                \
    FRESCO_WGMMA(n, "k16.f32.bf16.bf16", operands FRESCO_ACCUMULATE ", 0", FRESCO_A_AND_B); \
  } else if constexpr (N == (n)) {                                                          \
    FRESCO_WGMMA(n, "k16.f32.bf16.bf16", operands FRESCO_ACCUMULATE ", 1", FRESCO_A_AND_B); \
  }

/// B is stored [N][K], or [K][N] if it is transposed. A has the same type.
enum class BOperand : std::uint8_t { e4m3, bf16, bf16_transposed };

/// Starts a wgmma whose A lies in registers.
template <int N, BOperand Type>
__device__ void wgmma(Accumulator* sums, const Fragment& a, MatrixDescriptor b) {
  static_assert(N == 16 || N == 32 || N == 64 || N == 128 || N == 256);
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ only in their asm text
  FRESCO_WGMMA_FROM_REGISTERS(16, "{%8,%9,%10,%11}, %12")
  FRESCO_WGMMA_FROM_REGISTERS(32, "{%16,%17,%18,%19}, %20")
  FRESCO_WGMMA_FROM_REGISTERS(64, "{%32,%33,%34,%35}, %36")
  FRESCO_WGMMA_FROM_REGISTERS(128, "{%64,%65,%66,%67}, %68")
  FRESCO_WGMMA_FROM_REGISTERS(256, "{%128,%129,%130,%131}, %132")
  // NOLINTEND(bugprone-branch-clone)
}

/// Starts a wgmma of bf16 whose operands both lie in shared memory, as [M][K] and [N][K].
template <int N>
__device__ void wgmma(Accumulator* sums, MatrixDescriptor a, MatrixDescriptor b) {
  static_assert(N == 64 || N == 256);
  if constexpr (N == 64) {
    FRESCO_WGMMA(64, "k16.f32.bf16.bf16", "%32, %33" FRESCO_ACCUMULATE ", 0, 0", "l"(a), "l"(b));
  } else {
    FRESCO_WGMMA(256, "k16.f32.bf16.bf16", "%128, %129" FRESCO_ACCUMULATE ", 0, 0", "l"(a), "l"(b));
  }
}

}  // namespace fresco::cuda::sm90
