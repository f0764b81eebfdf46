// The dense GEMM with tiled weights on wgmma, for every format. A prefill is bound by the tensor cores, and a canvas by
// how fast one SM can read L2. tiled_consumer.cuh has the arithmetic.
//
//   weight producer --TMA--+
//                          +--> a ring of stages --> two consumer warpgroups
//   token producer ---TMA--+
//
// The weights do not depend on the previous kernel, so their producer does not wait for it.
//
// The kernel is persistent, and two blocks form a cluster. Mostly they take neighbouring block tiles, and each loads
// half of the tokens for both.
//
// A matrix with few block tiles cannot keep a small batch's SMs busy. So its depth is always summed in two halves. A
// small batch gives the halves to the two blocks of a cluster, and a large one sums both in one block. The result is
// the same.
#include <climits>

#include "backend/cuda/launch/divisor.h"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/tiled_consumer.cuh"

namespace fresco::cuda::sm90 {
namespace {

constexpr int kRingBytes = 200 * 1024;
constexpr int kConsumerThreads = kTiledConsumerWarps * kWarpSize;
constexpr int kWeightProducer = kTiledConsumerWarps;
constexpr int kTokenProducer = kWeightProducer + 1;
constexpr int kMaxSpreadTokens = 128;
/// The widest tile whose registers hold the sums of both halves.
constexpr int kMaxHalvedTokens = 192;
using Registers = RegisterSplit<kTiledThreads, 24, 240>;

struct Shared {
  std::byte ring[kRingBytes];  ///< If the halves are spread, its end is the mailbox for the first half's sums.
  Staging staging[kTiledConsumerWarpgroups];
  EpilogueInputs inputs[kTiledConsumerWarpgroups];
  Barrier full[kMaxRingStages];
  Barrier empty[kMaxRingStages];
  Barrier has_first_half;
};
static_assert(sizeof(Shared) <= kHopperSharedBytes);

constexpr int mailbox_bytes(int width) { return kBlockTileRows * width * int{sizeof(float)}; }

enum class Depth : std::uint8_t {
  whole,
  halves,         ///< Each block sums both.
  spread_halves,  ///< Each block of the cluster sums one. There is only one item for each cluster.
};

struct Work {
  CUtensorMap tokens;
  Gemm gemm;  ///< With halves, its K tiles are those of one half.
  Depth depth;
  int width;
  Divisor token_tiles;
  int items;
  int sharing_blocks;  ///< How many blocks read the same tokens.
  int stage_k_tiles;
  int stage_bytes;
  int stages;

  [[nodiscard]] __device__ int first_half() const { return depth == Depth::spread_halves ? block_in_cluster() : 0; }
  [[nodiscard]] __device__ int end_half() const { return first_half() + (depth == Depth::halves ? 2 : 1); }
};

/// Calls `visit(block tile, token tile)`. The clusters take the items in turn, and those that run together share
/// their weights in L2.
template <class Visit>
__device__ __forceinline__ void for_own_items(const Work& work, Visit visit) {
  for (int item = cluster_index(); item < work.items; item += cluster_count()) {
    const int first = item % work.token_tiles * work.width;
    const int block_tile =
        item / work.token_tiles * work.sharing_blocks + (work.sharing_blocks > 1 ? block_in_cluster() : 0);
    visit(block_tile, TokenTile{.expert = 0, .first = first, .tokens = min(work.width, work.gemm.lists.rows - first)});
  }
}

/// A producer warp calls `load(block tile, token tile, stage, first K tile, K tiles)` in one lane, for each empty
/// stage.
template <class Load>
__device__ __forceinline__ void for_own_stages(const Work& work, const TiledRing& ring, Load load) {
  const int k_tiles = work.gemm.k_tiles;
  RingCursor cursor;
  for_own_items(work, [&](int block_tile, const TokenTile& tile) {
    for (int half = work.first_half(); half < work.end_half(); ++half) {
      for (int k_tile = 0; k_tile < k_tiles; k_tile += ring.k_tiles, cursor.advance(ring.stages)) {
        ring.empty[cursor.stage].wait_for_previous(cursor.parity);
        __syncwarp();
        if (elect_one())
          load(block_tile, tile, cursor.stage, half * k_tiles + k_tile, min(ring.k_tiles, k_tiles - k_tile));
      }
    }
  });
}

__device__ __forceinline__ void produce_weights(const Work& work, const TiledRing& ring) {
  const Gemm& gemm = work.gemm;
  const int all_k_tiles = gemm.k_tiles * (work.depth == Depth::whole ? 1 : 2);
  const L2Policy policy = work.token_tiles.value() == 1 ? L2Policy::evict_first : L2Policy::evict_normal;
  for_own_stages(work, ring, [&](int block_tile, const TokenTile& /*tile*/, int stage, int first, int count) {
    const std::byte* from = gemm.weights + area(block_tile * all_k_tiles + first, gemm.k_tile_bytes);
    ring.full[stage].arrive_expecting(count * gemm.k_tile_bytes);
    tma_copy_range(ring.weights(stage, work.width, gemm, 0), from, count * gemm.k_tile_bytes, ring.full[stage], policy);
  });
}

__device__ __forceinline__ void produce_tokens(const Work& work, const TiledRing& ring) {
  const int own_first = ring.blocks > 1 ? block_in_cluster() * work.width / 2 : 0;
  if (elect_one()) prefetch_tensor_map(work.tokens);
  await_inputs();
  for_own_stages(work, ring, [&](int /*block_tile*/, const TokenTile& tile, int stage, int first, int count) {
    ring.full[stage].arrive_expecting(count * work.width * kKTileTokenBytes);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      std::byte* to = ring.tokens(stage) + (i * work.width + own_first) * kKTileTokenBytes;
      tma_share_box(ring.blocks, to, work.tokens, tile.first + own_first, (first + i) * kBoxColumns, ring.full[stage]);
    }
  });
}

/// A warpgroup starts to copy the scales that its epilogue will need.
__device__ void load_scales(const Gemm& gemm, int block_tile, const TokenTile& tile, EpilogueInputs& inputs) {
  static_assert(kBlockTileRows == kWarpgroupThreads);
  const int own = thread_index() % kWarpgroupThreads;
  if (gemm.has_row_scales) copy_word_async(&inputs.row_scales[0][own], gemm.block_tile_scales(0, block_tile) + own);
#pragma unroll
  for (int token = own; token < own + kMaxTileTokens; token += kWarpgroupThreads) {
    if (gemm.in.is_fp8() && token < tile.tokens)
      copy_word_async(&inputs.token_scales[token], gemm.in.fp8_scales + tile.first + token);
  }
}

/// A thread's sums over the first half of the depth.
template <int Width>
struct FirstHalf {
  float4 n_tiles[Width / kMmaN]{};

  /// Takes the sums, and leaves zeros.
  __device__ void take(Accumulator* sums) {
    memcpy(n_tiles, sums, sizeof n_tiles);
#pragma unroll
    for (int i = 0; i < std::ssize(n_tiles); ++i) sums[i] = {};
  }

  __device__ void add_to(Accumulator* sums) const {
#pragma unroll
    for (int i = 0; i < std::ssize(n_tiles); ++i) sums[i] = sums[i] + n_tiles[i];
  }

  /// It is [N tile][thread].
  static __device__ float4* own_mailbox(Shared& shared) {
    return reinterpret_cast<float4*>(std::end(shared.ring) - mailbox_bytes(Width)) + thread_index();
  }

  __device__ void send(Shared& shared) const {
    const std::uint32_t to = address_in_block(1, shared_address(own_mailbox(shared)));
    const std::uint32_t arrived = address_in_block(1, shared.has_first_half.address());
#pragma unroll
    for (int i = 0; i < std::ssize(n_tiles); ++i)
      store_in_block(to + i * kConsumerThreads * kChunkBytes, n_tiles[i], arrived);
  }

  __device__ void receive(Shared& shared) {
    if (thread_index() == 0) shared.has_first_half.arrive_expecting(mailbox_bytes(Width));
    shared.has_first_half.wait(0);
#pragma unroll
    for (int i = 0; i < std::ssize(n_tiles); ++i) n_tiles[i] = own_mailbox(shared)[i * kConsumerThreads];
  }
};

template <Format F, int Width>
__device__ __forceinline__ void consume(const Work& work, const TiledRing& ring, Shared& shared) {
  const int warpgroup = warpgroup_index();
  EpilogueInputs& inputs = shared.inputs[warpgroup];
  TiledConsumer consumer;
  await_inputs();
  for_own_items(work, [&](int block_tile, const TokenTile& tile) FRESCO_INLINE {
    load_scales(work.gemm, block_tile, tile, inputs);
    TiledSums<Width, 1> sums{};
    FirstHalf<Width> first_half;
    const bool has_halves = Width <= kMaxHalvedTokens && work.depth != Depth::whole;
#pragma unroll 1
    for (int half = work.first_half(); half < work.end_half(); ++half) {
      multiply_tiles<F, Width, 1>(work.gemm, ring, consumer, sums);
      if (has_halves && half == 0) first_half.take(sums[0]);
    }
    await_thread_copies();
    if (Width <= kMaxSpreadTokens && work.depth == Depth::spread_halves) {
      if (block_in_cluster() == 0) return first_half.send(shared);
      first_half.receive(shared);
    }
    if (has_halves) first_half.add_to(sums[0]);
    sync_warpgroup();
    store_block_tile(work.gemm, tile, block_tile, inputs.row_scales[0], inputs, sums[0], shared.staging[warpgroup]);
  });
  consumer.turns.end();
}

template <Format F, int Width>
__global__ void __launch_bounds__(kTiledThreads, 1) linear_kernel(const __grid_constant__ Work work) {
  auto& shared = dynamic_shared<Shared>();
  const TiledRing ring{.memory = shared.ring,
                       .full = shared.full,
                       .empty = shared.empty,
                       .stages = work.stages,
                       .stage_bytes = work.stage_bytes,
                       .k_tiles = work.stage_k_tiles,
                       .blocks = work.sharing_blocks};
  if (const int stage = thread_index(); stage < work.stages) {
    shared.full[stage].init(2);  // For the two producers.
    shared.empty[stage].init(ring.blocks * kTiledConsumerWarps);
    if (stage == 0) shared.has_first_half.init(1);
  }
  publish_barriers();

  if (warpgroup_index() == kTiledConsumerWarpgroups) {
    Registers::become_producer();
    const int warp = warp_uniform(warp_index());
    if (warp == kWeightProducer) produce_weights(work, ring);
    if (warp == kTokenProducer) produce_tokens(work, ring);
    leave_cluster();
  } else {
    Registers::become_consumer();
    consume<F, Width>(work, ring, shared);
    leave_cluster();
  }
}

using Kernel = void (*)(Work);

template <int Width>
Kernel kernel_for(Format format) {
  return with_format(format, [&]<Format F>() -> Kernel { return linear_kernel<F, Width>; });
}

struct Variant {
  int width;
  Kernel (*kernel_for)(Format);
};

template <int... Widths>
constexpr std::array kVariantsOf{Variant{Widths, kernel_for<Widths>}...};
constexpr auto kVariants = kVariantsOf<kMaxTileTokens, 192, 128, 96, 48, 16>;

/// This must follow from the matrix alone.
bool is_summed_in_halves(const Gemm& gemm) {
  constexpr int kMostBlockTiles = 32;
  constexpr int kLeastKTiles = 8;
  return gemm.block_tiles <= kMostBlockTiles && gemm.k_tiles >= kLeastKTiles && gemm.k_tiles % 2 == 0;
}

/// Wide token tiles load each weight less often, and narrow ones make more blocks to fill the card with.
std::pair<Variant, Depth> choose_tiles(const Gemm& gemm, int sm_count) {
  const auto blocks_of = [&](const Variant& variant) {
    return gemm.block_tiles * ceil_div(gemm.lists.rows, variant.width);
  };
  const auto depth_of = [&](const Variant& variant) {
    if (!is_summed_in_halves(gemm)) return Depth::whole;
    return variant.width <= kMaxSpreadTokens && 2 * blocks_of(variant) <= sm_count ? Depth::spread_halves
                                                                                   : Depth::halves;
  };
  const Variant best = std::ranges::min(kVariants, {}, [&](const Variant& variant) {
    if (depth_of(variant) == Depth::halves && variant.width > kMaxHalvedTokens) return INT_MAX;
    constexpr int kWeightsInTokens = 96;  // Loading a K tile of weights takes as long as multiplying this many tokens.
    const int halves = depth_of(variant) == Depth::spread_halves ? 1 : 2 * ceil_div(blocks_of(variant), sm_count);
    return halves * (variant.width + kWeightsInTokens);
  });
  return {best, depth_of(best)};
}

}  // namespace

void linear(Queue& queue, const char* name, const Gemm& gemm) {
  const auto [variant, depth] = choose_tiles(gemm, queue.sm_count());
  const int width = variant.width;
  const bool spreads = depth == Depth::spread_halves;
  const int sharing_blocks = !spreads && gemm.block_tiles % 2 == 0 && gemm.lists.rows > kFewRows ? 2 : 1;
  const int token_tiles = ceil_div(gemm.lists.rows, width);

  // Each stage costs the consumers a wait, so small K tiles share one.
  constexpr int kUsualStageBytes = 42 * 1024;
  const int k_tile_bytes = width * kKTileTokenBytes + gemm.k_tile_bytes;
  const int stage_k_tiles = needs_dequantising(gemm.format) ? std::max(kUsualStageBytes / k_tile_bytes, 1) : 1;
  const int stage_bytes = round_up(stage_k_tiles * k_tile_bytes, kSwizzleAlignment);

  // TMA only moves the tokens, so e4m3 may pass for half as many bf16.
  Work work{
      .tokens = make_tensor_map(gemm.in.values, gemm.lists.rows, gemm.k_tiles * kBoxColumns, width / sharing_blocks),
      .gemm = gemm,
      .depth = depth,
      .width = width,
      .token_tiles = Divisor(token_tiles),
      .items = gemm.block_tiles / sharing_blocks * token_tiles,
      .sharing_blocks = sharing_blocks,
      .stage_k_tiles = stage_k_tiles,
      .stage_bytes = stage_bytes,
      .stages = std::min((kRingBytes - (spreads ? mailbox_bytes(width) : 0)) / stage_bytes, kMaxRingStages)};
  if (depth != Depth::whole) work.gemm.k_tiles /= 2;

  const int cluster = spreads ? 2 : sharing_blocks;
  const dim3 blocks(cluster * std::min(work.items, queue.sm_count() / cluster));
  launch(queue, name, variant.kernel_for(gemm.format), {blocks, kTiledThreads, sizeof(Shared), cluster}, work);
}

}  // namespace fresco::cuda::sm90
