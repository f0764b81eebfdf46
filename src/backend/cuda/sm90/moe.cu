// The whole MoE in one persistent kernel: gate_up and down, of the routed experts and of the shared one, in any mix of
// formats. A canvas is bound by memory, and a prefill by the tensor cores. tiled_consumer.cuh has the arithmetic.
//
// A work item is up to 256 of an expert's tokens and one block tile. Up to 128 tokens take two block tiles instead,
// which halves what they cost L2. Blocks take items from a global counter, so uneven loads even out:
//
//   scheduler warp ---- the item; its weights, by TMA -------+
//                                                            +--> 4 stages --> two consumer warpgroups
//   3 gather warps ---- its tokens, by cp.async -------------+
//
// The gather reads each token where the norm left it, by the router's lists, so nothing is sorted or copied first. Both
// kinds of producer run ahead into the next item, so the memory bus does not idle during an epilogue.
//
// All gate_up items come before the down items, which therefore hardly ever have to wait for their tokens. The shared
// expert's come first of all, since they can start while the router still runs.
#include "backend/cuda/device/locate.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/tiled_consumer.cuh"

namespace fresco::cuda::sm90 {
namespace {

constexpr int kStages = 4;
constexpr int kStageBytes = 48 * 1024;
constexpr int kItemSlots = 3;
constexpr int kNarrowestTile = 16;
constexpr int kMaxTallTokens = kMaxTileTokens / 2;
static_assert(kMaxTileTokens * kKTileTokenBytes + k_tile_code_bytes(kCodeBits<Format::bf16>) <= kStageBytes);
static_assert(kMaxTallTokens * kKTileTokenBytes + 2 * k_tile_code_bytes(kCodeBits<Format::bf16>) <= kStageBytes);

constexpr int kSchedulerWarp = kTiledConsumerWarps;
constexpr int kGatherWarps = kWarpgroupWarps - 1;
constexpr int kGatherThreads = kGatherWarps * kWarpSize;
constexpr int kTokenChunks = kKTileTokenBytes / kChunkBytes;
/// The gather warps copy one K tile of this many tokens at once.
constexpr int kRoundTokens = kGatherThreads / kTokenChunks;
constexpr int kMaxRounds = ceil_div(kMaxTileTokens, kRoundTokens);

using Registers = RegisterSplit<kTiledThreads, 72, 216>;

/// The shared expert is MLP 0, and routed expert `e` is MLP `1 + e`.
struct Work {
  Gemm gemms[2][2];  ///< [gate_up or down][shared or routed]
  int* next_item;
  int* progress;              ///< [MLP]: how often a consumer warpgroup has finished one of its gate_up items.
  bool starts_beside_router;  ///< The tokens are ready when the kernel starts, though the lists are not.

  [[nodiscard]] __device__ int mlps() const { return 1 + gemms[0][1].lists.experts; }
  [[nodiscard]] __device__ const Gemm& gemm(int phase, int mlp) const { return gemms[phase][min(mlp, 1)]; }
};

constexpr int kGateUp = 0;
constexpr int kDown = 1;
constexpr int kDone = 2;

struct WorkItem {
  int phase;
  int mlp;
  int block_tile;  ///< The first one, within the expert.
  int block_tiles;
  TokenTile tile;
  int width;
  int stage_k_tiles;
  int awaited_progress;
};

struct ItemSlot {
  WorkItem item;
  EpilogueInputs inputs;
  Barrier full;
  Barrier empty;
};

struct Shared {
  std::byte ring[kStages * kStageBytes];
  Staging staging[kTiledConsumerWarpgroups];
  ItemSlot slots[kItemSlots];
  int loads[1 + kMaxExperts];
  Barrier full[kStages];
  Barrier empty[kStages];

  [[nodiscard]] __device__ TiledRing ring_for(const WorkItem& item) {
    return {ring, full, empty, kStages, kStageBytes, warp_uniform(item.stage_k_tiles), 1};
  }
};
static_assert(sizeof(Shared) <= kHopperSharedBytes);

/// The narrowest width that `consume` has for these tokens.
__device__ int width_for(int tokens) {
  if (tokens <= kNarrowestTile) return kNarrowestTile;
  return tokens <= kMaxTallTokens ? round_up(tokens, 32) : round_up(tokens, 64);
}

/// A batch of a few rows touches few experts, and needs smaller items to fill the card.
__device__ int block_tiles_for(const Gemm& gemm, int tokens) {
  return tokens <= kMaxTallTokens && gemm.lists.rows > kFewRows ? 2 : 1;
}

/// An expert's tokens are cut into full tiles and a rest.
__device__ int count_items(const Gemm& gemm, int load) {
  const int rest = load % kMaxTileTokens;
  const int rest_items = block_tiles_for(gemm, rest) == 2 ? (gemm.block_tiles + 1) / 2 : gemm.block_tiles;
  return load / kMaxTileTokens * gemm.block_tiles + (rest > 0 ? rest_items : 0);
}

/// `index` counts the MLP's items of this phase.
__device__ WorkItem describe_item(const Work& work, int phase, int mlp, int load, int index) {
  const Gemm& gemm = work.gemm(phase, mlp);
  const int first = index / gemm.block_tiles * kMaxTileTokens;
  const int tokens = min(kMaxTileTokens, load - first);
  const int most_block_tiles = block_tiles_for(gemm, tokens);
  const int block_tile = index % gemm.block_tiles * most_block_tiles;
  const int width = width_for(tokens);
  return {.phase = phase,
          .mlp = mlp,
          .block_tile = block_tile,
          .block_tiles = min(most_block_tiles, gemm.block_tiles - block_tile),
          .tile = {max(mlp - 1, 0), first, tokens},
          .width = width,
          .stage_k_tiles = kStageBytes / (width * kKTileTokenBytes + most_block_tiles * gemm.k_tile_bytes),
          .awaited_progress = kTiledConsumerWarpgroups * count_items(work.gemm(kGateUp, mlp), load)};
}

/// Turns the numbers that the global counter hands out into items. The whole warp uses it.
class Schedule {
 public:
  __device__ Schedule(const Work& work, int* loads) : work_(work), loads_(loads) {}

  /// Asks for the next number. Only lane 0 gets it.
  [[nodiscard]] __device__ int claim() const { return lane_index() == 0 ? atomicAdd(work_.next_item, 1) : 0; }

  __device__ WorkItem item(int claimed) {
    int index = warp_uniform(claimed) - items_before_;
    // The shared expert comes first, and does not have to wait for the router.
    const Gemm& shared = work_.gemm(kGateUp, 0);
    if (!has_loads_ && index < count_items(shared, shared.lists.rows)) {
      return describe_item(work_, kGateUp, 0, shared.lists.rows, index);
    }
    if (!has_loads_) fetch_loads();
    // Three sweeps go over the MLPs: gate_up, then down, then the downs that were kept back. Those are short items, so
    // that all blocks end together.
    for (; sweep_ < 3; ++sweep_) {
      const int phase = min(sweep_, kDown);
      const auto items_of = [&](int mlp) {
        const bool is_kept_back = phase == kDown && loads_[mlp] <= kNarrowestTile && 2 * mlp > work_.mlps();
        return is_kept_back == (sweep_ == 2) ? count_items(work_.gemm(phase, mlp), loads_[mlp]) : 0;
      };
      const auto [mlp, offset] = locate(index, work_.mlps(), items_of);
      if (mlp < work_.mlps()) return describe_item(work_, phase, mlp, loads_[mlp], offset);
      items_before_ += index - offset;
      index = offset;
    }
    return {.phase = kDone};
  }

 private:
  __device__ void fetch_loads() {
    await_inputs();
    const TokenLists& lists = work_.gemm(kGateUp, 1).lists;
    for (int expert = lane_index(); expert < lists.experts; expert += kWarpSize) {
      copy_word_async(&loads_[1 + expert], &lists.loads[expert]);
    }
    if (lane_index() == 0) loads_[0] = work_.gemm(kGateUp, 0).lists.rows;
    await_thread_copies();
    for (int expert = lane_index(); lists.homes != nullptr && expert < lists.experts; expert += kWarpSize) {
      if (lists.leaves_out(expert)) loads_[1 + expert] = 0;
    }
    __syncwarp();
    has_loads_ = true;
  }

  const Work& work_;
  int* loads_;
  bool has_loads_ = false;
  int sweep_ = 0;
  int items_before_ = 0;  // In earlier sweeps.
};

__device__ void schedule_and_load_weights(const Work& work, Shared& shared) {
  Schedule schedule(work, shared.loads);
  RingCursor cursor;
  int claimed = schedule.claim();
  for (RingCursor slot_cursor;; slot_cursor.advance(kItemSlots)) {
    const WorkItem item = schedule.item(claimed);
    ItemSlot& slot = shared.slots[slot_cursor.stage];
    slot.empty.wait_for_previous(slot_cursor.parity);
    if (lane_index() == 0) {
      slot.item = item;
      slot.full.arrive();
    }
    if (warp_uniform(item.phase) == kDone) return;

    const Gemm& gemm = work.gemm(warp_uniform(item.phase), warp_uniform(item.mlp));
    const TiledRing ring = shared.ring_for(item);
    const std::byte* weights = gemm.block_tile(item.tile.expert, item.block_tile);
    for (int k_tile = 0; k_tile < gemm.k_tiles; k_tile += ring.k_tiles, cursor.advance(kStages)) {
      // Claiming no earlier keeps the blocks level, and claiming no later hides the atomic's latency.
      if (k_tile + ring.k_tiles >= gemm.k_tiles) claimed = schedule.claim();
      const int bytes = min(ring.k_tiles, gemm.k_tiles - k_tile) * gemm.k_tile_bytes;
      Barrier& full = ring.full[cursor.stage];
      ring.empty[cursor.stage].wait_for_previous(cursor.parity);
      __syncwarp();
      if (!elect_one()) continue;
      full.arrive_expecting(item.block_tiles * bytes);
      // Weights are mostly read once, so they should not push the tokens out of L2.
      for (int i = 0; i < item.block_tiles; ++i) {
        const std::byte* from = weights + (i * gemm.k_tiles + k_tile) * gemm.k_tile_bytes;
        tma_copy_range(ring.weights(cursor.stage, item.width, gemm, i), from, bytes, full, L2Policy::evict_first);
      }
    }
  }
}

/// Calls `visit(item, its epilogue's inputs)` for each item that the scheduler hands out. The whole warp must call it.
template <class Visit>
__device__ __forceinline__ void for_each_item(Shared& shared, Visit visit) {
  for (RingCursor cursor;; cursor.advance(kItemSlots)) {
    ItemSlot& slot = shared.slots[cursor.stage];
    slot.full.wait(cursor.parity);
    if (warp_uniform(slot.item.phase) == kDone) return;
    visit(slot.item, slot.inputs);
    __syncwarp();
    if (lane_index() == 0) slot.empty.arrive();
  }
}

__device__ void await_progress(const int* progress, int awaited) {
  int seen = 0;
  do {
    asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(seen) : "l"(progress) : "memory");
  } while (warp_uniform(static_cast<int>(seen < awaited)) != 0);
}

__device__ int gather_thread() { return thread_index() - (kSchedulerWarp + 1) * kWarpSize; }

/// Starts to copy what the epilogue needs. It arrives with the item's last stage.
__device__ __forceinline__ void load_epilogue_inputs(const Gemm& gemm, const WorkItem& item, const TokenTile& tile,
                                                     EpilogueInputs& inputs) {
  const float* row_scales = gemm.block_tile_scales(tile.expert, item.block_tile);
  if (const int i = 4 * gather_thread(); gemm.has_row_scales && i < item.block_tiles * kBlockTileRows) {
    copy_async(&inputs.row_scales[0][0] + i, row_scales + i);
  }
#pragma unroll 1
  for (int first = 0; first < tile.tokens; first += kGatherThreads) {
    const int i = first + gather_thread();
    if (i >= tile.tokens) continue;
    if (gemm.lists.is_grouped()) copy_word_async(&inputs.out_rows[i], gemm.out_rows(tile) + i);
    if (!gemm.in.is_fp8()) continue;
    const int row = gemm.lists.is_grouped() ? gemm.in_rows(tile)[i] : tile.first + i;
    copy_word_async(&inputs.token_scales[i], gemm.in.fp8_scales + row);
  }
}

/// It is one statement so that the compiler makes no branch of it, which would keep neighbouring copies apart.
__device__ void copy_async_if(std::uint32_t to, const std::byte* from, bool exists) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(to),
      "l"(from), "r"(int{exists})
      : "memory");
}

/// A thread copies the same chunk of one token in each round. The tile takes at most `Rounds` rounds.
template <int Rounds>
__device__ __forceinline__ void gather_item(const Work& work, const WorkItem& item, EpilogueInputs& inputs,
                                            Shared& shared, RingCursor& cursor) {
  const Gemm& gemm = work.gemm(warp_uniform(item.phase), warp_uniform(item.mlp));
  const TiledRing ring = shared.ring_for(item);
  const TokenTile tile{item.tile.expert, item.tile.first, warp_uniform(item.tile.tokens)};
  const int own_token = prevent_hoisting(gather_thread()) / kTokenChunks;
  const int own_chunk = gather_thread() % kTokenChunks;

  const std::byte* rows[Rounds];
  const int* listed_rows = gemm.lists.is_grouped() ? gemm.in_rows(tile) : nullptr;
#pragma unroll
  for (int round = 0; round < Rounds; ++round) {
    const int token = own_token + round * kRoundTokens;
    const int row = listed_rows != nullptr && token < tile.tokens ? listed_rows[token] : tile.first + token;
    rows[round] = gemm.tokens() + area(row, gemm.token_bytes()) + own_chunk * kChunkBytes;
  }
  if (!gemm.gated) await_progress(work.progress + item.mlp, item.awaited_progress);

  // The swizzle repeats after two rounds.
  static_assert(2 * kRoundTokens % kTokenChunks == 0);
  const int offsets[]{swizzled_offset(own_token, own_chunk), swizzled_offset(own_token + kRoundTokens, own_chunk)};
  const int tile_bytes = warp_uniform(item.width) * kKTileTokenBytes;
#pragma unroll 1
  for (int left = gemm.k_tiles; left > 0; left -= ring.k_tiles, cursor.advance(kStages)) {
    ring.empty[cursor.stage].wait_for_previous(cursor.parity);
    std::uint32_t to = shared_address(ring.tokens(cursor.stage));
#pragma unroll 1
    for (int i = min(left, ring.k_tiles); i > 0; --i, to += tile_bytes) {
      const int own_end = prevent_hoisting(tile.tokens - own_token);
#pragma unroll
      for (int round = 0; round < Rounds; ++round) {
        const int offset = offsets[round % 2] + round / 2 * 2 * kRoundTokens * kKTileTokenBytes;
        copy_async_if(to + offset, rows[round], round * kRoundTokens < own_end);
      }
#pragma unroll
      for (const std::byte*& row : rows) row += kKTileTokenBytes;
    }
    if (left <= ring.k_tiles) load_epilogue_inputs(gemm, item, tile, inputs);
    ring.full[cursor.stage].arrive_after_copies();
  }
}

__device__ __forceinline__ void gather(const Work& work, Shared& shared) {
  if (!work.starts_beside_router) await_inputs();  // Otherwise the scheduler waits, before any routed item.
  RingCursor cursor;
  for_each_item(shared, [&](const WorkItem& item, EpilogueInputs& inputs) {
    constexpr int kFewRounds = 3;
    const int rounds = warp_uniform(ceil_div(item.tile.tokens, kRoundTokens));
    if (rounds <= kFewRounds) {
      gather_item<kFewRounds>(work, item, inputs, shared, cursor);
    } else if (rounds <= kMaxRounds / 2) {
      gather_item<kMaxRounds / 2>(work, item, inputs, shared, cursor);
    } else {
      gather_item<kMaxRounds>(work, item, inputs, shared, cursor);
    }
  });
}

template <int Width, int BlockTiles = Width <= kMaxTallTokens ? 2 : 1>
__device__ __forceinline__ void compute_item(const Gemm& gemm, const WorkItem& item, const EpilogueInputs& inputs,
                                             Shared& shared, TiledConsumer& consumer) {
  const TiledRing ring = shared.ring_for(item);
  // An expert's last item may lack its second block tile. That is multiplied all the same, and not stored.
  TiledSums<Width, BlockTiles> sums{};
  with_format(gemm.format,
              [&]<Format F>() FRESCO_INLINE { multiply_tiles<F, Width, BlockTiles>(gemm, ring, consumer, sums); });
  const TokenTile tile{item.tile.expert, item.tile.first, warp_uniform(item.tile.tokens)};
  const int block_tiles = warp_uniform(item.block_tiles);
#pragma unroll
  for (int i = 0; i < BlockTiles; ++i) {
    if (i == block_tiles) break;
    store_block_tile(gemm, tile, item.block_tile + i, inputs.row_scales[i], inputs, sums[i],
                     shared.staging[consumer.warp / kWarpgroupWarps]);
  }
}

/// Whoever sees the new count also sees the warpgroup's stores.
__device__ void report_progress(int* progress) {
  sync_warpgroup();
  if (thread_index() % kWarpgroupThreads != 0) return;
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(progress) : "memory");
}

__device__ __forceinline__ void consume(const Work& work, Shared& shared) {
  TiledConsumer consumer;
  for_each_item(shared, [&](const WorkItem& item, const EpilogueInputs& inputs) FRESCO_INLINE {
    const Gemm& gemm = work.gemm(warp_uniform(item.phase), warp_uniform(item.mlp));
    switch (warp_uniform(item.width)) {
      case kNarrowestTile:
        if (gemm.lists.rows <= kFewRows) {
          compute_item<kNarrowestTile, 1>(gemm, item, inputs, shared, consumer);
        } else {
          compute_item<kNarrowestTile>(gemm, item, inputs, shared, consumer);
        }
        break;
      case 32:
        compute_item<32>(gemm, item, inputs, shared, consumer);
        break;
      case 64:
        compute_item<64>(gemm, item, inputs, shared, consumer);
        break;
      case 96:
        compute_item<96>(gemm, item, inputs, shared, consumer);
        break;
      case kMaxTallTokens:
        compute_item<kMaxTallTokens>(gemm, item, inputs, shared, consumer);
        break;
      case 192:
        compute_item<192>(gemm, item, inputs, shared, consumer);
        break;
      default:
        compute_item<kMaxTileTokens>(gemm, item, inputs, shared, consumer);
    }
    if (gemm.gated) report_progress(work.progress + item.mlp);
  });
  consumer.turns.end();
}

__global__ void __launch_bounds__(kTiledThreads, 1) moe_kernel(const __grid_constant__ Work work) {
  auto& shared = dynamic_shared<Shared>();
  if (const int i = thread_index(); i < kStages) {
    shared.full[i].init(1 + kGatherThreads);
    shared.empty[i].init(kTiledConsumerWarps);
    if (i < kItemSlots) {
      shared.slots[i].full.init(1);
      shared.slots[i].empty.init(kTiledConsumerWarps + kGatherWarps);
    }
  }
  publish_barriers();

  // The consumers write nothing before their tokens have come, so they need not wait for the previous kernel.
  if (warpgroup_index() == kTiledConsumerWarpgroups) {
    Registers::become_producer();
    if (warp_uniform(warp_index()) == kSchedulerWarp) {
      schedule_and_load_weights(work, shared);
    } else {
      gather(work, shared);
    }
  } else {
    Registers::become_consumer();
    consume(work, shared);
  }
}

}  // namespace

// A block only ever waits for items that a running block has taken. So the kernel cannot deadlock, even if other work
// keeps some of its blocks off the card.
void moe(Queue& queue, const MlpGemms& shared, const MlpGemms& routed) {
  const Work work{.gemms = {{shared.gate_up, routed.gate_up}, {shared.down, routed.down}},
                  .next_item = queue.counters(1),
                  .progress = queue.counters(1 + routed.gate_up.lists.experts),
                  .starts_beside_router = queue.forks_early()};
  launch(queue, "moe.grouped_gemm", moe_kernel, {dim3(queue.sm_count()), kTiledThreads, sizeof(Shared)}, work);
}

}  // namespace fresco::cuda::sm90
