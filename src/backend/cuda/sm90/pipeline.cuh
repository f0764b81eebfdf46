// The parts of a warp-specialised kernel. A producer thread fills a ring of stages in shared memory by TMA, and
// consumer warpgroups empty them. Each stage has two mbarriers, one that says it is full and one that says it is empty.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/sm90/tensor_map.h"

namespace fresco::cuda::sm90 {

constexpr int kWarpgroupWarps = 4;
constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpSize;

/// The 128-byte swizzle repeats after eight rows, and a swizzled tile must start where it does.
constexpr int kSwizzleAlignment = 1024;

/// Returns a value that is the same in all lanes, in such a way that the compiler knows it is. Whatever steers a loop
/// with wgmmas must be known so. Otherwise the compiler keeps their descriptors out of the uniform registers, which
/// costs several instructions for each wgmma.
__device__ inline int warp_uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ inline int warpgroup_index() { return warp_uniform(thread_index() / kWarpgroupThreads); }

/// True in one lane of the warp.
__device__ inline bool elect_one() {
  int elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

template <class Shared>
__device__ Shared& dynamic_shared() {
  extern __shared__ __align__(kSwizzleAlignment) uint4 memory[];
  return *reinterpret_cast<Shared*>(memory);
}

/// Makes two warpgroups take turns at the tensor cores, so that each does its other work while the other multiplies.
/// Left alone they would fall into step, and leave the tensor cores idle together.
class Turns {
 public:
  /// Both warpgroups make one. They must then take equally many turns, and call `end`.
  __device__ Turns() {
    if (own_ == 1) pass();
  }
  __device__ void take() const { sync_named_barrier(kFirstBarrier + own_, 2 * kWarpgroupThreads); }
  __device__ void pass() const { arrive_at_named_barrier(kFirstBarrier + 1 - own_, 2 * kWarpgroupThreads); }
  __device__ void end() const {
    if (own_ == 0) take();
  }

 private:
  static constexpr int kFirstBarrier = kNamedBarriers - 2;
  int own_ = warpgroup_index();
};

/// A block of `Threads` threads starts with equal registers for all. Its one producer warpgroup then hands most of its
/// registers to the consumers. Each warpgroup must call one of the two functions.
template <int Threads, int Producer, int Consumer>
struct RegisterSplit {
  static_assert(Producer * kWarpgroupThreads + Consumer * (Threads - kWarpgroupThreads) <=
                    register_budget(Threads) * Threads,
                "The consumers would wait for ever for registers that the block does not have.");

  static __device__ void become_producer() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Producer)); }
  static __device__ void become_consumer() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Consumer)); }
};

/// Orders ordinary writes to shared memory before the reads of wgmma.
__device__ inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Ends this thread's ordinary accesses to its block's shared memory before a later `arrive_in_block`. An arrival alone
/// orders them only within the block, and may reach the other block while a load still waits.
__device__ inline void release_shared_to_cluster() {
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
}

/// Synchronises all threads of the cluster, which may be a single block. It orders no memory accesses.
__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// Ends a kernel's set-up: afterwards the whole cluster may use the barriers that any of its threads initialised.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  sync_cluster();
}

__device__ inline int cluster_blocks() { return static_cast<int>(__clusterSizeInBlocks()); }
__device__ inline int block_in_cluster() { return static_cast<int>(__clusterRelativeBlockRank()); }
/// These two are for a grid along x.
__device__ inline int cluster_index() { return static_cast<int>(__clusterIdx().x); }
__device__ inline int cluster_count() { return static_cast<int>(__clusterGridDimInClusters().x); }

/// Every thread calls this last, because neither block of a cluster may end while the other still signals it.
__device__ inline void leave_cluster() {
  if (cluster_blocks() > 1) sync_cluster();
}

/// The address of the same place in the shared memory of another block of the cluster.
__device__ inline std::uint32_t address_in_block(int block, std::uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

/// An mbarrier in shared memory. A phase ends when all arrivals have come, and all bytes that they announced.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }
  /// Arrives at the barrier that lies at the same place in `block` of the cluster.
  __device__ void arrive_in_block(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(block, address())) : "memory");
  }
  /// A warp arrives once in its own block, or in both of the cluster's if `blocks` is 2.
  __device__ void arrive_in_blocks(int blocks) {
    if (!elect_one()) return;
    if (blocks == 1) return arrive();
    arrive_in_block(0);
    arrive_in_block(1);
  }
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  /// Arrives as soon as this thread's cp.async copies so far are done.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }
  /// Waits until the phase of this parity has ended. The first phase has parity 0.
  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
  /// Waits for the phase before that of `parity`. On a new barrier it returns at once, so every stage starts as empty.
  __device__ void wait_for_previous(int parity) { wait(parity ^ 1); }

  [[nodiscard]] __device__ std::uint32_t address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

/// A place in a ring of stages. The parity flips with each lap.
struct RingCursor {
  int stage = 0;
  int parity = 0;

  __device__ void advance(int stages) {
    stage = stage + 1 == stages ? 0 : stage + 1;
    parity ^= stage == 0 ? 1 : 0;
  }
};

/// L2's policy for what a copy reads. The values are those that PTX's `createpolicy` makes.
enum class L2Policy : std::uint64_t { evict_normal = 0x1000000000000000, evict_first = 0x12F0000000000000 };

/// Starts a TMA copy of a contiguous range, whose bytes `full` counts. Addresses and size are multiples of 16 bytes.
__device__ inline void tma_copy_range(void* shared, const void* global, int bytes, Barrier& full, L2Policy policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(full.address()), "l"(static_cast<std::uint64_t>(policy))
      : "memory");
}

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts a TMA copy of the box whose corner is at `row` and `column`.
__device__ inline void tma_copy_box(void* shared, const CUtensorMap& map, int row, int column, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(full.address())
      : "memory");
}

constexpr std::uint16_t kBothBlocks = 0b11;

/// Like `tma_copy_box`, but to the same place and the same barrier in both blocks of a cluster of two.
__device__ inline void tma_multicast_box(void* shared, const CUtensorMap& map, int row, int column, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(full.address()), "h"(kBothBlocks)
      : "memory");
}

/// A box that all `blocks` blocks of the cluster need, which are one or two. Only one of them must ask for it.
__device__ inline void tma_share_box(int blocks, void* shared, const CUtensorMap& map, int row, int column,
                                     Barrier& full) {
  if (blocks == 1) {
    tma_copy_box(shared, map, row, column, full);
  } else {
    tma_multicast_box(shared, map, row, column, full);
  }
}

/// Stores 16 bytes in another block of the cluster, whose barrier `full` counts them. Both addresses are from
/// `address_in_block`.
template <class Chunk>
__device__ void store_in_block(std::uint32_t to, const Chunk& chunk, std::uint32_t full) {
  static_assert(sizeof chunk == kChunkBytes);
  uint4 words;
  memcpy(&words, &chunk, sizeof words);
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(full)
      : "memory");
}

}  // namespace fresco::cuda::sm90
