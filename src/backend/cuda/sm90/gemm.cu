// Tiled weights times tokens, on wgmma, for every encoding: one persistent kernel that works through a list of
// products.
//
// An item is one band of weights and one tile of tokens. A team's producer takes items from a shared counter and
// streams them by bulk copies, running ahead from one item into the next, so that the bus never idles however uneven
// the experts' loads are. Two warpgroups decode 64 rows each in registers and multiply them at the narrowest of four
// widths that holds the tile. With two teams in a block, one decodes or stores while the other multiplies.
// A canvas is bound by memory, and a prompt by L2.
//
// An MLP's two products share a launch. The first writes the second's operand itself; if that is FP8, whoever finishes
// a tile's last gated band does. All gated items come first, so the producers hardly ever have to wait for one.
#include "backend/cuda/device/pack_tokens.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {
namespace {

using sm80::kSteps;

constexpr int kConsumerWarps = kBandRows / kStripRows;
constexpr int kConsumers = kConsumerWarps * kWarpSize;
constexpr int kTeams = 2;
constexpr int kThreads = kTeams * kConsumers + kGroupThreads;
constexpr int kStages = 3;
constexpr int kStageBytes = 36 * 1024;
constexpr int kMaxProducts = 4;

struct Work {
  Product products[kMaxProducts];
  /// [tile] for both products of an MLP, else null: how many gated bands are done, and one more once `hand_on` is.
  int* progress[kMaxProducts];
  int count;  ///< In an MLP, product `i` feeds `i + count / 2`.
  int* next_item;
};

struct Item {
  int product;  ///< `Work::count` ends the work.
  int band;
  int tile_index;
  TokenTile tile;
};

struct alignas(16) MarginCopies {
  float row_scales[kBandRows];
  float token_scales[kTileTokens];
  int out_rows[kTileTokens];
};

/// A stage holds as many tiles as fit: their tokens, then their weights. An item's first stage comes with the item, and
/// its last with the margins.
struct alignas(1024) Ring {
  std::byte stages[kStages][kStageBytes];
  MarginCopies margins[kStages];
  Item items[kStages];
  Barrier full[kStages];
  Barrier empty[kStages];
  bool finished_tile;
};

using Cursor = RingCursor<kStages>;

__device__ int consumer_warp() { return warp_index() % kConsumerWarps; }
__device__ bool leads_team() { return thread_index() % kConsumers == 0; }
__device__ void sync_team() { sync_threads(1 + thread_index() / kConsumers, kConsumers); }

__device__ int width_for(int tokens) { return tokens <= 16 ? 16 : tokens <= 32 ? 32 : tokens <= 64 ? 64 : 128; }
__device__ int tiles_in_stage(const Product& product, int token_bytes) {
  return kStageBytes / (token_bytes + product.tile_bytes);
}

__device__ int load_acquired(const int* flag) {
  int value = 0;
  asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

__device__ __forceinline__ void stream_item(const Product& product, const Item& item, Ring& ring, Cursor& cursor) {
  const int band = item.tile.expert * product.bands + item.band;
  const int slots = round_up(item.tile.tokens, kSlotGranule);
  const int token_bytes = width_for(item.tile.tokens) * product.in.row_bytes();
  const int most = tiles_in_stage(product, token_bytes);
  const std::byte* weights = product.band(band);
  const std::byte* tokens = product.in.at(0, item.tile.first_slot);
  ring.empty[cursor.stage].wait(cursor.parity ^ 1);
  ring.items[cursor.stage] = item;
  for (int left = product.depth();; left -= most) {
    const int count = min(most, left);
    Barrier& full = ring.full[cursor.stage];
    int bytes = 0;
    const auto copy = [&](void* to, const void* from, int size, Reuse hint = Reuse::likely) {
      copy_bulk(to, from, size, full, hint);
      bytes += size;
    };
    std::byte* stage = ring.stages[cursor.stage];
    copy(stage + most * token_bytes, weights, count * product.tile_bytes,
         product.tiles.list != nullptr ? Reuse::never : Reuse::likely);
    weights += bytes;
#pragma unroll 1
    for (int i = 0; i < count; ++i, tokens += area(product.in.slots, product.in.row_bytes()))
      copy(stage + i * token_bytes, tokens, slots * product.in.row_bytes());
    if (left <= most) {
      MarginCopies& margins = ring.margins[cursor.stage];
      if (product.row_scales != nullptr) copy(margins.row_scales, product.row_scales + band * kBandRows, 4 * kBandRows);
      if (product.in.scales != nullptr) copy(margins.token_scales, product.in.scales + item.tile.first_slot, 4 * slots);
      if (product.out_rows != nullptr) copy(margins.out_rows, product.out_rows + item.tile.first_slot, 4 * slots);
    }
    full.arrive_expecting(bytes);
    cursor.advance();
    if (left <= most) return;
    ring.empty[cursor.stage].wait(cursor.parity ^ 1);
  }
}

__device__ __forceinline__ void produce(const Work& work, Ring& ring) {
  Cursor cursor;
  for (int which = 0, first_index = 0;;) {
    int index = atomicAdd(work.next_item, 1) - first_index;
#pragma unroll 1
    for (; which < work.count; ++which) {
      const int items = work.products[which].tiles.count() * work.products[which].bands;
      if (index < items) break;
      index -= items;
      first_index += items;
    }
    if (which == work.count) break;
    const Product& product = work.products[which];
    const int tile = index / product.bands;
    const Item item{which, index % product.bands, tile, product.tiles[tile]};
    if (work.progress[which] != nullptr && !product.is_gated()) {
      const Product& before = work.products[which - work.count / 2];
      const int steps = before.bands + (before.result == Result::gated ? 1 : 0);
      while (load_acquired(work.progress[which] + tile) < steps) continue;
      fence_async();
    }
    stream_item(product, item, ring, cursor);
  }
  ring.empty[cursor.stage].wait(cursor.parity ^ 1);
  ring.items[cursor.stage].product = work.count;
  ring.full[cursor.stage].arrive();
}

__device__ void release(Ring& ring, Cursor& cursor) {
  ring.empty[cursor.stage].arrive();
  cursor.advance();
}

/// Keeps the last stage, for its margins. Slots that were not loaded only reach sums that are never stored.
template <Format F, int Eights>
__device__ __forceinline__ void accumulate(const Product& product, Ring& ring, Cursor& cursor,
                                           Accumulator (&sums)[Eights]) {
  constexpr int kRowBytes = 32 * kSteps<F>;
  constexpr int kTokenBytes = 8 * Eights * kRowBytes;
  const int most = tiles_in_stage(product, kTokenBytes);
  for (int left = product.depth();; left -= most) {
    ring.full[cursor.stage].wait(cursor.parity);
    const std::byte* weights = ring.stages[cursor.stage] + most * kTokenBytes;
    std::uint64_t tokens = describe<kRowBytes>(ring.stages[cursor.stage]);
    const auto start_tile = [&](Fragment(&steps)[kSteps<F>]) {
      sm80::decode_strip<F>(weights, product.groups, consumer_warp(), steps);
      pin(steps);
      begin_products();
#pragma unroll
      for (int step = 0; step < kSteps<F>; ++step) {
        start_product<8 * Eights, F == Format::fp8 ? Right::e4m3 : Right::bf16>(sums, steps[step], tokens + 2 * step);
      }
      commit_products();
      weights += product.tile_bytes;
      tokens += kTokenBytes / 16;
    };
    // Where the registers allow it, one tile is decoded while the last is multiplied.
    constexpr int kAtOnce = Eights <= 8 ? 2 : 1;
    const auto multiply_tiles = [&]<int Count>() {
      Fragment steps[Count][kSteps<F>];
      pin(sums);
#pragma unroll
      for (auto& each : steps) start_tile(each);
      await_products();
      pin(sums);
    };
    int count = min(most, left);
#pragma unroll 1
    for (; count >= kAtOnce; count -= kAtOnce) multiply_tiles.template operator()<kAtOnce>();
    if (kAtOnce > 1 && count > 0) multiply_tiles.template operator()<1>();
    if (left <= most) return;
    release(ring, cursor);
  }
}

template <int Width>
__device__ __forceinline__ void multiply_item(const Product& product, const Item& item, Ring& ring, Cursor& cursor) {
  Accumulator sums[Width / 8]{};
  switch (product.format) {
      // clang-format off
    case Format::fp8: accumulate<Format::fp8>(product, ring, cursor, sums); break;
    case Format::fp8_as_bf16: accumulate<Format::fp8_as_bf16>(product, ring, cursor, sums); break;
    case Format::affine3: accumulate<Format::affine3>(product, ring, cursor, sums); break;
    case Format::affine4: accumulate<Format::affine4>(product, ring, cursor, sums); break;
    case Format::affine8: accumulate<Format::affine8>(product, ring, cursor, sums); break;
    case Format::nvfp4: accumulate<Format::nvfp4>(product, ring, cursor, sums); break;
    default: accumulate<Format::bf16>(product, ring, cursor, sums);
      // clang-format on
  }
  const MarginCopies& copies = ring.margins[cursor.stage];
  sm80::store_strip(product, item.tile, item.band, sm80::afresh(thread_index()) / kWarpSize % kConsumerWarps,
                    {product.row_scales != nullptr ? copies.row_scales : nullptr,
                     product.in.scales != nullptr ? copies.token_scales : nullptr,
                     product.out_rows != nullptr ? copies.out_rows : nullptr},
                    sums);
  release(ring, cursor);
}

/// Counts one more step of a tile, once all consumers' stores can be seen. Only the leader learns the new count.
__device__ int report(int* progress) {
  sync_team();
  int before = 0;
  if (leads_team())
    asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;" : "=r"(before) : "l"(progress) : "memory");
  return before + 1;
}

__device__ __forceinline__ void hand_on(const Work& work, const Item& item, Ring& ring) {
  const Product& product = work.products[item.product];
  int* progress = work.progress[item.product] + item.tile_index;
  const int done = report(progress);
  if (leads_team()) ring.finished_tile = done == product.bands;
  sync_team();
  if (!ring.finished_tile) return;
  const Operand& next = work.products[item.product + work.count / 2].in;
  for (int token = consumer_warp(); token < item.tile.tokens; token += kConsumerWarps) {
    const int slot = item.tile.first_slot + token;
    sm80::store_token<5>(static_cast<const Bf16*>(product.out) + area(slot, next.columns), next, slot);
  }
  report(progress);
}

__device__ __forceinline__ void consume(const Work& work, Ring& ring) {
  for (Cursor cursor;;) {
    ring.full[cursor.stage].wait(cursor.parity);
    const Item item = ring.items[cursor.stage];
    if (item.product == work.count) return;
    const Product& product = work.products[__shfl_sync(kAllLanes, item.product, 0)];
    switch (__shfl_sync(kAllLanes, width_for(item.tile.tokens), 0)) {
        // clang-format off
      case 16: multiply_item<16>(product, item, ring, cursor); break;
      case 32: multiply_item<32>(product, item, ring, cursor); break;
      case 64: multiply_item<64>(product, item, ring, cursor); break;
      default: multiply_item<128>(product, item, ring, cursor);
        // clang-format on
    }
    if (product.result == Result::gated && work.progress[item.product] != nullptr) hand_on(work, item, ring);
    if (product.result == Result::gated_operand) report(work.progress[item.product] + item.tile_index);
  }
}

__global__ void __launch_bounds__(kThreads, 1) product_kernel(const __grid_constant__ Work work) {
  extern __shared__ __align__(1024) uint4 memory[];
  auto* rings = reinterpret_cast<Ring*>(memory);
  if (const int team = thread_index(); team < kTeams) {
    for (Barrier& full : rings[team].full) full.init(1);
    for (Barrier& empty : rings[team].empty) empty.init(kConsumers);
    fence_async();
  }
  __syncthreads();
  await_inputs();
  const int team = group_index() * kGroupThreads / kConsumers;
  if (team == kTeams) {
    shrink_registers<32>();
    if (lane_index() == 0 && consumer_warp() < kTeams) produce(work, rings[consumer_warp()]);
  } else {
    grow_registers<112>();
    consume(work, rings[team]);
  }
}

// Teams only wait for items that a running team has taken, so others may hold part of the card.
void launch_work(Queue& queue, const char* name, const Work& work) {
  int items = 0;
  for (int i = 0; i < work.count; ++i) items += work.products[i].tiles.most * work.products[i].bands;
  const int blocks = std::min(items, queue.multiprocessors());
  launch(queue, name, product_kernel, {dim3(blocks), kThreads, kTeams * sizeof(Ring)}, work);
}

}  // namespace

void multiply(Queue& queue, const char* name, const Product& product, int* counter) {
  launch_work(queue, name, {.products = {product}, .count = 1, .next_item = counter});
}

int counters_for(std::span<const MlpProducts> mlps) {
  int count = 1;
  for (const MlpProducts& mlp : mlps) count += mlp.gate_up.tiles.most;
  return count;
}

void run_mlps(Queue& queue, const char* name, std::span<const MlpProducts> mlps, int* counters) {
  Work work{.count = 2 * static_cast<int>(mlps.size()), .next_item = counters++};
  for (std::size_t i = 0; i < mlps.size(); ++i) {
    work.products[i] = mlps[i].gate_up;
    work.products[mlps.size() + i] = mlps[i].down;
    work.progress[i] = work.progress[mlps.size() + i] = counters;
    counters += mlps[i].gate_up.tiles.most;
  }
  launch_work(queue, name, work);
}

}  // namespace fresco::cuda::sm90
