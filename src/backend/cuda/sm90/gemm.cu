// The dense and grouped GEMM on wgmma, for every format. launch/gemm.h gives the shapes. One persistent,
// warp-specialised kernel works through a list of up to four GEMMs. Dequantisation, the scales, GeGLU, the packing of
// the next GEMM's tokens and the MoE's unsorting are fused. A canvas is bound by memory, and a prefill by L2.
//
// A work item is one block tile and one token tile. Each block has two pipelines, so that one can dequantise or store
// while the other uses the tensor cores:
//
//                     +-> producer thread --TMA--> 3 stages --> consumer group 0: two warpgroups of 64 rows each
//   global counter ---+
//   of work items     +-> producer thread --TMA--> 3 stages --> consumer group 1
//
// A producer runs ahead from one item into the next, so the memory bus never idles, however uneven the experts' loads
// are. Each consumer warp dequantises one warp tile in registers. wgmma multiplies it by the tokens in shared memory,
// at the narrowest of four widths that holds them.
//
// An MLP's two GEMMs share a launch, and the first writes the second's packed tokens itself. For bf16 the epilogue does
// that. FP8 needs each token's scale first, so there the consumer group that finishes a token tile's last item packs
// the tile. All gate_up items come before the down items, so a producer hardly ever has to wait for its tokens.
#include "backend/cuda/device/epilogue.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm90/kernels.h"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {
namespace {

constexpr int kConsumerGroups = 2;
constexpr int kGroupWarps = kWarpTilesPerBlockTile;
constexpr int kGroupThreads = kGroupWarps * kWarpSize;
/// The last warpgroup holds the producers.
constexpr int kThreads = kConsumerGroups * kGroupThreads + kWarpgroupThreads;
constexpr int kStages = 3;
constexpr int kStageBytes = 36 * 1024;
constexpr int kMaxGemms = 4;

constexpr int kProducerRegisters = 32;
constexpr int kConsumerRegisters = 112;
using Registers = RegisterSplit<kThreads, kProducerRegisters, kConsumerRegisters>;

/// The width of the released model's shared expert, which is the widest MLP. A warp packs such a token in one go.
constexpr int kTunedMlpWidth = 2112;
constexpr int kPackRunsInFlight = runs_per_lane(kTunedMlpWidth);

struct Work {
  /// A single GEMM, or else the gate_up of each MLP and then the down of each.
  Gemm gemms[kMaxGemms];
  /// [token tile], the same for both GEMMs of an MLP, and null for a single GEMM. It counts the tile's finished gate_up
  /// items, and one more when the tile has been packed as FP8.
  int* progress[kMaxGemms];
  int count;
  int* next_item;

  [[nodiscard]] __device__ const Gemm& gate_up_of(int down) const { return gemms[down - count / 2]; }
  [[nodiscard]] __device__ const Gemm& down_of(int gate_up) const { return gemms[gate_up + count / 2]; }
};

struct WorkItem {
  int gemm;        ///< Its index in `Work`. An index of `Work::count` tells the consumers to stop.
  int block_tile;  ///< Within the expert.
  int tile_index;
  TokenTile tile;
};

/// What `EpilogueInputs` points at.
struct alignas(kChunkBytes) EpilogueBuffers {
  float row_scales[kBlockTileRows];
  float token_scales[kMaxTileTokens];
  int out_indices[kMaxTileTokens];
};

/// What one producer shares with its consumer group. A stage holds as many K tiles as fit: first the tokens of all of
/// them, and then their weights. An item's first stage brings the `WorkItem`, and its last the `EpilogueBuffers`.
struct alignas(kSwizzleAlignment) Pipeline {
  std::byte stages[kStages][kStageBytes];
  EpilogueBuffers epilogues[kStages];
  WorkItem items[kStages];
  Barrier full[kStages];
  Barrier empty[kStages];
  bool finished_token_tile;
};
static_assert(kConsumerGroups * sizeof(Pipeline) <= kHopperSharedBytes);
static_assert(kMaxTileTokens * kTokenBytes<Format::bf16> + k_tile_bytes(kBf16) <= kStageBytes, "Any K tile fits.");
static_assert(kStageBytes % kSwizzleAlignment == 0);
static_assert(kConsumerGroups <= kNamedBarriers, "Each consumer group has a barrier.");

using Cursor = RingCursor<kStages>;

__device__ int warp_in_group() { return warp_index() % kGroupWarps; }
__device__ bool leads_group() { return thread_index() % kGroupThreads == 0; }
__device__ void sync_group() { sync_named_barrier(thread_index() / kGroupThreads, kGroupThreads); }

/// The narrowest of `kTokenTileWidths` that holds the tokens.
__device__ int width_for(int tokens) {
  return tokens <= 16 ? 16 : tokens <= 32 ? 32 : tokens <= 64 ? 64 : kMaxTileTokens;
}

/// `token_tile_bytes` is the room that the tokens of one K tile take.
__device__ int k_tiles_per_stage(const Gemm& gemm, int token_tile_bytes) {
  return kStageBytes / (token_tile_bytes + gemm.k_tile_bytes);
}

__device__ int load_acquire(const int* counter) {
  int value = 0;
  asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

/// Sends one item through the pipeline, in as many stages as it takes.
__device__ __forceinline__ void load_item(const Gemm& gemm, const WorkItem& item, Pipeline& pipeline, Cursor& cursor) {
  const int block_tile = item.tile.expert * gemm.block_tiles + item.block_tile;
  const int copied_tokens = round_up(item.tile.tokens, kTokenAlignment);
  const int token_tile_bytes = width_for(item.tile.tokens) * gemm.in.token_bytes();
  const int per_stage = k_tiles_per_stage(gemm, token_tile_bytes);
  const std::byte* weights = gemm.block_tile(block_tile);
  const std::byte* tokens = gemm.in.at(0, item.tile.first_token);
  pipeline.empty[cursor.stage].wait_for_previous(cursor.parity);
  pipeline.items[cursor.stage] = item;

  for (int remaining = gemm.k_tiles();; remaining -= per_stage) {
    const int k_tiles = min(per_stage, remaining);
    Barrier& full = pipeline.full[cursor.stage];
    int expected_bytes = 0;
    const auto copy = [&](void* to, const void* from, int bytes, L2Policy policy = L2Policy::evict_normal) {
      tma_copy_range(to, from, bytes, full, policy);
      expected_bytes += bytes;
    };

    // An expert's weights are mostly read once, so they should not push the tokens out of L2.
    std::byte* stage = pipeline.stages[cursor.stage];
    const int weight_bytes = k_tiles * gemm.k_tile_bytes;
    copy(stage + per_stage * token_tile_bytes, weights, weight_bytes,
         gemm.token_tiles.is_grouped() ? L2Policy::evict_first : L2Policy::evict_normal);
    weights += weight_bytes;
#pragma unroll 1
    for (int i = 0; i < k_tiles; ++i) {
      copy(stage + i * token_tile_bytes, tokens, copied_tokens * gemm.in.token_bytes());
      tokens += area(gemm.in.capacity, gemm.in.token_bytes());
    }

    const bool is_last = remaining <= per_stage;
    if (is_last) {
      constexpr int kWordBytes = 4;
      EpilogueBuffers& buffers = pipeline.epilogues[cursor.stage];
      if (gemm.row_scales != nullptr) {
        copy(buffers.row_scales, gemm.row_scales + block_tile * kBlockTileRows, kWordBytes * kBlockTileRows);
      }
      if (gemm.in.scales != nullptr) {
        copy(buffers.token_scales, gemm.in.scales + item.tile.first_token, kWordBytes * copied_tokens);
      }
      if (gemm.out_indices != nullptr) {
        copy(buffers.out_indices, gemm.out_indices + item.tile.first_token, kWordBytes * copied_tokens);
      }
    }
    full.arrive_expecting(expected_bytes);
    cursor.advance();
    if (is_last) return;
    pipeline.empty[cursor.stage].wait_for_previous(cursor.parity);
  }
}

/// Waits until an MLP's gate_up has written one tile of packed tokens for its `down`.
__device__ __forceinline__ void await_tokens(const Work& work, int down, int tile_index) {
  const Gemm& gate_up = work.gate_up_of(down);
  const int packing_steps = gate_up.epilogue == Epilogue::geglu ? 1 : 0;
  const int steps = gate_up.block_tiles + packing_steps;
  while (load_acquire(work.progress[down] + tile_index) < steps) continue;
  fence_async_proxy();
}

/// One thread takes items until none is left. They are numbered by GEMM, then by token tile, then by block tile.
__device__ __forceinline__ void produce(const Work& work, Pipeline& pipeline) {
  Cursor cursor;
  int current = 0;       // The GEMM that the last item was from.
  int items_before = 0;  // In the GEMMs before that one.
  while (true) {
    int index = atomicAdd(work.next_item, 1) - items_before;
#pragma unroll 1
    for (; current < work.count; ++current) {
      const int items = work.gemms[current].token_tiles.count() * work.gemms[current].block_tiles;
      if (index < items) break;
      index -= items;
      items_before += items;
    }
    if (current == work.count) break;

    const Gemm& gemm = work.gemms[current];
    const int tile_index = index / gemm.block_tiles;
    const WorkItem item{current, index % gemm.block_tiles, tile_index, gemm.token_tiles[tile_index]};
    const bool is_down = work.progress[current] != nullptr && !has_geglu(gemm.epilogue);
    if (is_down) await_tokens(work, current, tile_index);
    load_item(gemm, item, pipeline, cursor);
  }

  // Tell the consumers to stop.
  pipeline.empty[cursor.stage].wait_for_previous(cursor.parity);
  pipeline.items[cursor.stage].gemm = work.count;
  pipeline.full[cursor.stage].arrive();
}

__device__ void release_stage(Pipeline& pipeline, Cursor& cursor) {
  pipeline.empty[cursor.stage].arrive();
  cursor.advance();
}

/// Multiplies all K tiles of an item. It does not release the last stage, which the epilogue still needs. Past the
/// tile's last token a stage holds stale data, whose sums are never stored.
template <Format F, int NTiles>
__device__ __forceinline__ void main_loop(const Gemm& gemm, Pipeline& pipeline, Cursor& cursor,
                                          Accumulator (&sums)[NTiles]) {
  constexpr int kWidth = kMmaN * NTiles;
  constexpr int kTokenTileBytes = kWidth * kTokenBytes<F>;
  constexpr BOperand kTokenType = F == Format::fp8 ? BOperand::e4m3 : BOperand::bf16;
  // Where the registers allow it, one K tile is dequantised while the one before it is multiplied.
  constexpr int kInFlight = kWidth < kMaxTileTokens ? 2 : 1;
  using Weights = WeightFragments<F>;
  static_assert(NTiles * kRegistersOf<Accumulator> + kInFlight * kRegistersOf<Weights> < kConsumerRegisters);

  const int per_stage = k_tiles_per_stage(gemm, kTokenTileBytes);
  for (int remaining = gemm.k_tiles();; remaining -= per_stage) {
    pipeline.full[cursor.stage].wait(cursor.parity);
    const std::byte* weights = pipeline.stages[cursor.stage] + per_stage * kTokenTileBytes;
    MatrixDescriptor tokens = describe_matrix<kTokenBytes<F>>(pipeline.stages[cursor.stage]);
    const auto start_k_tile = [&](Weights& a) {
      dequantise_warp_tile<F>(weights, gemm.scale_groups, warp_in_group(), a);
      fence_registers(a);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kMmaSteps<F>; ++step) {
        wgmma<kWidth, kTokenType>(sums, a[step], tokens + step * descriptor_offset(kMmaKBytes));
      }
      wgmma_commit();
      weights += gemm.k_tile_bytes;
      tokens += descriptor_offset(kTokenTileBytes);
    };
    const auto multiply_k_tiles = [&]<int Count>() {
      Weights in_flight[Count];
      fence_registers(sums);
#pragma unroll
      for (Weights& a : in_flight) start_k_tile(a);
      wgmma_wait();
      fence_registers(sums);
    };

    int k_tiles = min(per_stage, remaining);
#pragma unroll 1
    for (; k_tiles >= kInFlight; k_tiles -= kInFlight) multiply_k_tiles.template operator()<kInFlight>();
    if (kInFlight > 1 && k_tiles > 0) multiply_k_tiles.template operator()<1>();
    if (remaining <= per_stage) return;
    release_stage(pipeline, cursor);
  }
}

template <int NTiles>
__device__ __forceinline__ void main_loop_any_format(const Gemm& gemm, Pipeline& pipeline, Cursor& cursor,
                                                     Accumulator (&sums)[NTiles]) {
  switch (gemm.format) {
    case Format::fp8:
      return main_loop<Format::fp8>(gemm, pipeline, cursor, sums);
    case Format::fp8_as_bf16:
      return main_loop<Format::fp8_as_bf16>(gemm, pipeline, cursor, sums);
    case Format::affine3:
      return main_loop<Format::affine3>(gemm, pipeline, cursor, sums);
    case Format::affine4:
      return main_loop<Format::affine4>(gemm, pipeline, cursor, sums);
    case Format::affine8:
      return main_loop<Format::affine8>(gemm, pipeline, cursor, sums);
    case Format::nvfp4:
      return main_loop<Format::nvfp4>(gemm, pipeline, cursor, sums);
    case Format::bf16:
      break;  // It follows the switch, so that no path leaves the sums untouched.
  }
  main_loop<Format::bf16>(gemm, pipeline, cursor, sums);
}

template <int Width>
__device__ __forceinline__ void compute_item(const Gemm& gemm, const WorkItem& item, Pipeline& pipeline,
                                             Cursor& cursor) {
  Accumulator sums[Width / kMmaN]{};
  main_loop_any_format(gemm, pipeline, cursor, sums);

  const EpilogueBuffers& buffers = pipeline.epilogues[cursor.stage];
  const int warp_tile = prevent_hoisting(thread_index()) / kWarpSize % kGroupWarps;
  const EpilogueInputs inputs{.row_scales = gemm.row_scales != nullptr ? buffers.row_scales : nullptr,
                              .token_scales = gemm.in.scales != nullptr ? buffers.token_scales : nullptr,
                              .out_indices = gemm.out_indices != nullptr ? buffers.out_indices : nullptr};
  store_warp_tile(gemm, item.tile, item.block_tile, warp_tile, inputs, sums);
  release_stage(pipeline, cursor);
}

/// Adds one to a token tile's progress, in such a way that whoever sees it also sees the consumer group's stores. Only
/// the group's leader gets the new count.
__device__ int report_progress(int* progress) {
  sync_group();
  int before = 0;
  if (leads_group()) {
    asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;" : "=r"(before) : "l"(progress) : "memory");
  }
  return before + 1;
}

/// Reports a gate_up item whose output is not packed yet. If it was its token tile's last, this packs the tile.
__device__ __forceinline__ void report_and_pack(const Work& work, const WorkItem& item, Pipeline& pipeline) {
  const Gemm& gate_up = work.gemms[item.gemm];
  int* progress = work.progress[item.gemm] + item.tile_index;
  const int finished_items = report_progress(progress);
  if (leads_group()) pipeline.finished_token_tile = finished_items == gate_up.block_tiles;
  sync_group();
  if (!pipeline.finished_token_tile) return;

  const PackedTokens& to = work.down_of(item.gemm).in;
  for (int i = warp_in_group(); i < item.tile.tokens; i += kGroupWarps) {
    const int token = item.tile.first_token + i;
    const Bf16* values = static_cast<const Bf16*>(gate_up.out) + area(token, to.columns);
    pack_token<kPackRunsInFlight>(values, to, token);
  }
  report_progress(progress);
}

__device__ __forceinline__ void consume(const Work& work, Pipeline& pipeline) {
  Cursor cursor;
  while (true) {
    pipeline.full[cursor.stage].wait(cursor.parity);
    const WorkItem item = pipeline.items[cursor.stage];
    if (item.gemm == work.count) return;

    const Gemm& gemm = work.gemms[warp_uniform(item.gemm)];
    switch (warp_uniform(width_for(item.tile.tokens))) {
      case 16:
        compute_item<16>(gemm, item, pipeline, cursor);
        break;
      case 32:
        compute_item<32>(gemm, item, pipeline, cursor);
        break;
      case 64:
        compute_item<64>(gemm, item, pipeline, cursor);
        break;
      default:
        compute_item<kMaxTileTokens>(gemm, item, pipeline, cursor);
    }
    if (gemm.epilogue == Epilogue::geglu && work.progress[item.gemm] != nullptr) report_and_pack(work, item, pipeline);
    if (gemm.epilogue == Epilogue::geglu_packed) report_progress(work.progress[item.gemm] + item.tile_index);
  }
}

__global__ void __launch_bounds__(kThreads, 1) gemm_kernel(const __grid_constant__ Work work) {
  extern __shared__ __align__(kSwizzleAlignment) uint4 memory[];
  auto* pipelines = reinterpret_cast<Pipeline*>(memory);
  if (const int i = thread_index(); i < kConsumerGroups) {
    for (Barrier& full : pipelines[i].full) full.init(1);
    for (Barrier& empty : pipelines[i].empty) empty.init(kGroupThreads);
    fence_async_proxy();
  }
  __syncthreads();
  await_inputs();

  const int group = warpgroup_index() * kWarpgroupThreads / kGroupThreads;
  if (group == kConsumerGroups) {
    Registers::become_producer();
    if (lane_index() == 0 && warp_in_group() < kConsumerGroups) produce(work, pipelines[warp_in_group()]);
  } else {
    Registers::become_consumer();
    consume(work, pipelines[group]);
  }
}

// A producer only ever waits for items that a running block has taken. So the kernel cannot deadlock, even if other
// work keeps some of its blocks off the card.
void launch_work(Queue& queue, const char* name, const Work& work) {
  int max_items = 0;
  for (const Gemm& gemm : std::span(work.gemms, work.count)) max_items += gemm.token_tiles.max_count * gemm.block_tiles;
  const dim3 blocks(std::min(max_items, queue.sm_count()));
  launch(queue, name, gemm_kernel, {blocks, kThreads, kConsumerGroups * sizeof(Pipeline)}, work);
}

}  // namespace

void run_gemm(Queue& queue, const char* name, const Gemm& gemm, int* work_counter) {
  launch_work(queue, name, {.gemms = {gemm}, .count = 1, .next_item = work_counter});
}

// The first counter is `Work::next_item`, and the others are each MLP's `Work::progress`.
int work_counters_for(std::span<const MlpGemms> mlps) {
  int count = 1;
  for (const MlpGemms& mlp : mlps) count += mlp.gate_up.token_tiles.max_count;
  return count;
}

void run_mlps(Queue& queue, const char* name, std::span<const MlpGemms> mlps, int* work_counters) {
  Work work{.count = 2 * static_cast<int>(mlps.size()), .next_item = work_counters};
  int* progress = work_counters + 1;
  for (std::size_t gate_up = 0; gate_up < mlps.size(); ++gate_up) {
    const MlpGemms& mlp = mlps[gate_up];
    const std::size_t down = mlps.size() + gate_up;
    work.gemms[gate_up] = mlp.gate_up;
    work.gemms[down] = mlp.down;
    work.progress[gate_up] = progress;
    work.progress[down] = progress;
    progress += mlp.gate_up.token_tiles.max_count;
  }
  launch_work(queue, name, work);
}

}  // namespace fresco::cuda::sm90
