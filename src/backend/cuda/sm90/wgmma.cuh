// Hopper's barriers, bulk copies and warpgroup products. Each warp of a warpgroup holds 16 rows of the left operand and
// of the sums, laid out as for mma.sync.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/cuda/sm90/tensor_map.h"

namespace fresco::cuda::sm90 {

using sm80::Accumulator;
using sm80::Fragment;
using sm80::shared_address;
using sm80::sync_threads;

constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kWarpSize;

/// The same in all lanes, as the compiler can tell.
__device__ inline int group_index() { return __shfl_sync(kAllLanes, thread_index() / kGroupThreads, 0); }

template <int Registers>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

/// Orders ordinary accesses before those of the copy engine and the tensor cores.
__device__ inline void fence_async() { asm volatile("fence.proxy.async;" ::: "memory"); }

/// All threads of the cluster, which may be one block.
__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

/// The same place in the shared memory of another block of the cluster.
__device__ inline std::uint32_t address_in(int block, std::uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

/// In shared memory. A phase ends when all arrivals, and all bytes that they announced, have come.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }
  __device__ void arrive_in(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(block, address())) : "memory");
  }
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  /// Until the phase of this parity has ended. A new barrier's phase 1 counts as ended.
  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
  [[nodiscard]] __device__ std::uint32_t address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

/// A place in a ring of stages, each with a barrier that says it is full and one that says it is empty.
template <int Stages>
struct RingCursor {
  int stage = 0;
  int parity = 0;

  __device__ void advance() {
    stage = stage + 1 == Stages ? 0 : stage + 1;
    parity ^= stage == 0 ? 1 : 0;
  }
};

/// How soon L2 should let go of what a copy reads.
enum class Reuse : std::uint64_t { likely = 0x1000000000000000, never = 0x12F0000000000000 };

/// Addresses and size are multiples of 16 bytes.
__device__ inline void copy_bulk(void* shared, const void* global, int bytes, Barrier& full,
                                 Reuse reuse = Reuse::likely) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(full.address()), "l"(static_cast<std::uint64_t>(reuse))
      : "memory");
}

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void copy_box(void* shared, const CUtensorMap& map, int row, int column, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(full.address())
      : "memory");
}

/// To the same place and barrier in both blocks of a cluster.
__device__ inline void copy_box_to_both(void* shared, const CUtensorMap& map, int row, int column, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(full.address()), "h"(std::uint16_t{3})
      : "memory");
}

/// Stores in another block of the cluster, and counts the bytes at its barrier.
__device__ inline void send_to(int block, float4* place, const Accumulator& sums, Barrier& full) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   address_in(block, shared_address(place))),
               "f"(sums.values[0]), "f"(sums.values[1]), "f"(sums.values[2]), "f"(sums.values[3]),
               "r"(address_in(block, full.address()))
               : "memory");
}

/// Tells wgmma of swizzled rows of 128 or 64 bytes in shared memory. Adding `bytes / 16` moves it on. `across` is only
/// for an operand that is read transposed: how far apart its pieces of 64 columns lie.
template <int RowBytes>
__device__ std::uint64_t describe(const void* rows, int across = 16) {
  constexpr std::uint64_t kSwizzle = RowBytes == 128 ? 1 : 2;
  constexpr std::uint64_t kUpper = kSwizzle << 62U | std::uint64_t{8 * RowBytes / 16} << 32U;
  return kUpper | ((shared_address(rows) & 0x3FFFFU) / 16 | across / 16 << 16U);
}

/// Keeps the compiler from moving a use of these registers across a wgmma that is in flight.
template <int Count>
__device__ void pin(Accumulator (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+f"(sums[i / 4].values[i % 4])::"memory");
}

template <int Count>
__device__ void pin(Fragment (&fragments)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+r"(fragments[i / 4].registers[i % 4])::"memory");
}

/// Precedes products whose registers were written by other instructions.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending = 0>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// An instruction names each of its registers.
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
#define FRESCO_WGMMA(width, types, operands, ...)                                                            \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #width types " {" FRESCO_NAMES_##width "}, " operands ";" \
               : FRESCO_SUMS_##width(0)                                                                      \
               : __VA_ARGS__)
#define FRESCO_FROM_REGISTERS(width, operands)                                          \
  if constexpr (Columns == (width) && Type == Right::e4m3) {                            \
    FRESCO_WGMMA(width, "k32.f32.e4m3.e4m3", operands ", 1, 1, 1", FRESCO_OPERANDS);    \
  } else if constexpr (Columns == (width) && Type == Right::bf16) {                     \
    FRESCO_WGMMA(width, "k16.f32.bf16.bf16", operands ", 1, 1, 1, 0", FRESCO_OPERANDS); \
  } else if constexpr (Columns == (width)) {                                            \
    FRESCO_WGMMA(width, "k16.f32.bf16.bf16", operands ", 1, 1, 1, 1", FRESCO_OPERANDS); \
  }
#define FRESCO_OPERANDS \
  "r"(left.registers[0]), "r"(left.registers[1]), "r"(left.registers[2]), "r"(left.registers[3]), "l"(right)

/// The right operand has a row for each column of the result, unless it is transposed.
enum class Right : std::uint8_t { e4m3, bf16, bf16_transposed };

/// Starts `sums += left right` for 64 rows and 32 bytes of depth.
template <int Columns, Right Type>
__device__ void start_product(Accumulator* sums, const Fragment& left, std::uint64_t right) {
  FRESCO_FROM_REGISTERS(16, "{%8,%9,%10,%11}, %12")
  FRESCO_FROM_REGISTERS(32, "{%16,%17,%18,%19}, %20")
  FRESCO_FROM_REGISTERS(64, "{%32,%33,%34,%35}, %36")
  FRESCO_FROM_REGISTERS(128, "{%64,%65,%66,%67}, %68")
  FRESCO_FROM_REGISTERS(256, "{%128,%129,%130,%131}, %132")
}

/// The same for bf16, with both operands in shared memory.
template <int Columns>
__device__ void start_product(Accumulator* sums, std::uint64_t left, std::uint64_t right) {
  static_assert(Columns == 64 || Columns == 256);
  if constexpr (Columns == 64) FRESCO_WGMMA(64, "k16.f32.bf16.bf16", "%32, %33, 1, 1, 1, 0, 0", "l"(left), "l"(right));
  if constexpr (Columns == 256)
    FRESCO_WGMMA(256, "k16.f32.bf16.bf16", "%128, %129, 1, 1, 1, 0, 0", "l"(left), "l"(right));
}

}  // namespace fresco::cuda::sm90
