// The consumers of Hopper's two GEMM kernels for tiled weights, linear.cu and moe.cu. launch/gemm.h gives the shapes.
//
// Two warpgroups take 64 rows each of one block tile, or of two. The tensor cores read the tokens from shared memory,
// and also the weights if those need no dequantising. Otherwise each warp dequantises a warp tile in registers, while
// the other warpgroup multiplies. The results go out through shared memory, so that they are stored as whole lines.
#pragma once

#include "backend/cuda/device/epilogue.cuh"
#include "backend/cuda/sm90/pipeline.cuh"
#include "backend/cuda/sm90/wgmma.cuh"

namespace fresco::cuda::sm90 {

constexpr int kTiledConsumerWarps = kWarpTilesPerBlockTile;
constexpr int kTiledConsumerWarpgroups = kTiledConsumerWarps / kWarpgroupWarps;
constexpr int kTiledThreads = (kTiledConsumerWarpgroups + 1) * kWarpgroupThreads;
constexpr int kMaxTileTokens = 256;
constexpr int kMaxRingStages = 16;
static_assert(kKTileTokenBytes == kBoxRowBytes);

/// The stages of one block. A stage holds `k_tiles` K tiles: first the tokens of them all, and then the weights of
/// each block tile.
struct TiledRing {
  std::byte* memory;
  Barrier* full;
  Barrier* empty;
  int stages;
  int stage_bytes;
  int k_tiles;
  int blocks;  ///< How many blocks of the cluster write to each stage, and so must hear that it is empty.

  [[nodiscard]] __device__ std::byte* tokens(int stage) const { return memory + stage * stage_bytes; }
  [[nodiscard]] __device__ std::byte* weights(int stage, int width, const Gemm& gemm, int block_tile) const {
    return tokens(stage) + k_tiles * (width * kKTileTokenBytes + block_tile * gemm.k_tile_bytes);
  }
};

template <int Width, int BlockTiles>
using TiledSums = Accumulator[BlockTiles][Width / kMmaN];

template <int Width, int BlockTiles>
__device__ __forceinline__ void fence_sums(TiledSums<Width, BlockTiles>& sums) {
#pragma unroll
  for (auto& of_block_tile : sums) fence_registers(of_block_tile);
}

/// What a consumer keeps from item to item.
struct TiledConsumer {
  RingCursor cursor;
  Turns turns;
  int warp = warp_uniform(warp_index());
};

/// The wgmmas of one stage stay in flight while those of the next are started.
template <BOperand Type, int Width, int BlockTiles>
__device__ __forceinline__ void multiply_from_shared(const Gemm& gemm, const TiledRing& ring, TiledConsumer& consumer,
                                                     TiledSums<Width, BlockTiles>& sums) {
  constexpr int kKTileStep = descriptor_offset(kBlockTileRows * kKTileTokenBytes);
  constexpr int kTokensStep = descriptor_offset(Width * kKTileTokenBytes);
  RingCursor& cursor = consumer.cursor;
  const int own_weights = ring.k_tiles * kTokensStep + consumer.warp / kWarpgroupWarps * (kKTileStep / 2);
  const int all_k_tiles = gemm.k_tiles;
  int previous_stage = 0;
  fence_sums<Width, BlockTiles>(sums);
#pragma unroll 1
  for (int left = all_k_tiles; left > 0; left -= ring.k_tiles, cursor.advance(ring.stages)) {
    MatrixDescriptor tokens = describe_matrix(ring.tokens(cursor.stage));
    MatrixDescriptor weights = tokens + own_weights;
    ring.full[cursor.stage].wait(cursor.parity);
    int k_tiles = min(left, ring.k_tiles);
#pragma unroll 1
    do {
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < kMmaSteps * BlockTiles; ++i) {
        const int block_tile = i % BlockTiles;
        const int step = descriptor_offset(i / BlockTiles * kMmaKBytes);
        wgmma<Width, Type>(sums[block_tile], weights + block_tile * ring.k_tiles * kKTileStep + step, tokens + step);
      }
      wgmma_commit();
      weights += kKTileStep;
      tokens += kTokensStep;
    } while (--k_tiles > 0);
    wgmma_wait<1>();
    if (left < all_k_tiles) ring.empty[previous_stage].arrive_in_blocks(ring.blocks);
    previous_stage = cursor.stage;
  }
  wgmma_wait();
  fence_sums<Width, BlockTiles>(sums);
  ring.empty[previous_stage].arrive_in_blocks(ring.blocks);
}

/// A scheduler has only two of these warps, so little hides an instruction's latency. The next K tile's codes are
/// therefore loaded while the last wgmmas of this one finish, and only the end of a stage takes a branch.
template <class Stored, int Width, int BlockTiles>
__device__ __forceinline__ void multiply_from_registers(const Gemm& gemm, const TiledRing& ring,
                                                        TiledConsumer& consumer, TiledSums<Width, BlockTiles>& sums) {
  // Narrow tiles leave the tensor cores idle anyway.
  constexpr bool kTakesTurns = Width * BlockTiles >= 64;
  RingCursor& cursor = consumer.cursor;
  const int k_tile_bytes = warp_uniform(gemm.k_tile_bytes);
  const Scaling scaling = gemm.scaling;
  const auto own_place = Stored::Place::of(scaling, consumer.warp) + ring.k_tiles * Width * kKTileTokenBytes;
  Stored stored[BlockTiles];
  std::uint32_t weights = 0;
  MatrixDescriptor tokens = 0;
  int left = warp_uniform(gemm.k_tiles);
  int left_in_stage = 0;
  const auto load_codes = [&] {
#pragma unroll
    for (int i = 0; i < BlockTiles; ++i)
      stored[i].load(scaling, own_place + (weights + i * ring.k_tiles * k_tile_bytes));
  };
  const auto begin_stage = [&] {
    weights = shared_address(ring.tokens(cursor.stage));
    tokens = describe_matrix(ring.tokens(cursor.stage));
    left_in_stage = min(left, ring.k_tiles);
    left -= left_in_stage;
    ring.full[cursor.stage].wait(cursor.parity);
    load_codes();
  };
  const auto await_sums = [&] {
    wgmma_wait();
    fence_sums<Width, BlockTiles>(sums);
  };

  begin_stage();
#pragma unroll 1
  while (true) {
    WeightFragments a[BlockTiles];
#pragma unroll
    for (int i = 0; i < BlockTiles; ++i) {
      stored[i].dequantise(scaling, a[i]);
      fence_registers(a[i]);
    }
    fence_sums<Width, BlockTiles>(sums);
    if (kTakesTurns) consumer.turns.take();
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < kMmaSteps * BlockTiles; ++i) {
      const int step = i / BlockTiles;
      wgmma<Width>(sums[i % BlockTiles], a[i % BlockTiles][step], tokens + step * descriptor_offset(kMmaKBytes));
    }
    wgmma_commit();
    if (kTakesTurns) consumer.turns.pass();

    if (--left_in_stage > 0) {
      weights += k_tile_bytes;
      tokens += descriptor_offset(Width * kKTileTokenBytes);
      load_codes();
      await_sums();
      continue;
    }
    Barrier& empty = ring.empty[cursor.stage];
    cursor.advance(ring.stages);
    const bool is_done = left == 0;
    if (!is_done) begin_stage();
    await_sums();
    empty.arrive_in_blocks(ring.blocks);
    if (is_done) return;
  }
}

/// Multiplies all K tiles. Past the tile's last token a stage holds stale data, whose sums are never stored.
template <Format F, int Width, int BlockTiles>
__device__ __forceinline__ void multiply_tiles(const Gemm& gemm, const TiledRing& ring, TiledConsumer& consumer,
                                               TiledSums<Width, BlockTiles>& sums) {
  if constexpr (needs_dequantising(F)) {
    with_stored_weights<F>(warp_uniform(gemm.scaling.groups), [&]<class Stored>() FRESCO_INLINE {
      multiply_from_registers<Stored, Width, BlockTiles>(gemm, ring, consumer, sums);
    });
  } else {
    constexpr BOperand kType = F == Format::fp8 ? BOperand::e4m3 : BOperand::bf16;
    multiply_from_shared<kType, Width, BlockTiles>(gemm, ring, consumer, sums);
  }
}

/// What the epilogue reads. Each array is filled only if the GEMM has such a thing.
struct EpilogueInputs {
  alignas(kChunkBytes) float row_scales[2][kBlockTileRows];
  alignas(8) float token_scales[kMaxTileTokens];
  int out_rows[kMaxTileTokens];
};

/// A warpgroup's results for some of its tokens. The padding avoids bank conflicts.
struct Staging {
  static constexpr int kTokens = 64;
  static constexpr int kStride = kWgmmaM + kChunkBf16;
  alignas(kChunkBytes) Bf16 results[kTokens][kStride];
};

__device__ inline void sync_warpgroup() { sync_named_barrier(thread_index() / kWarpgroupThreads, kWarpgroupThreads); }

/// Stores a chunk in `row` of a matrix, if `exists`. It is one statement so that the compiler makes no branch of it.
__device__ inline void store_in_row(void* to, std::uint32_t row, std::uint32_t row_bytes, uint4 chunk, bool exists) {
  asm volatile(
      "{ .reg .pred p; .reg .b64 to; setp.ne.b32 p, %3, 0; mad.wide.u32 to, %1, %2, %0;"
      "@p st.global.v4.b32 [to], {%4, %5, %6, %7}; }" ::"l"(to),
      "r"(row), "r"(row_bytes), "r"(int{exists}), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w)
      : "memory");
}

template <int NTiles>
__device__ __forceinline__ void apply_token_scales(const EpilogueInputs& inputs, Accumulator (&sums)[NTiles]) {
  const float2* scales = reinterpret_cast<const float2*>(inputs.token_scales) + lane_index() % kQuadLanes;
#pragma unroll
  for (int n = 0; n < NTiles; ++n) {
    const float2 two = scales[n * kQuadLanes];
    const float* own = sums[n].values;
    sums[n] = {{own[0] * two.x, own[1] * two.y, own[2] * two.x, own[3] * two.y}};
  }
}

template <bool Gated, int NTiles>
__device__ __forceinline__ void store_block_tile_as(const Gemm& gemm, const TokenTile& tile, int block_tile,
                                                    float2 scales, const EpilogueInputs& inputs,
                                                    const Accumulator (&sums)[NTiles], Staging& staging) {
  using Epilogue = LaneEpilogue<Gated>;
  constexpr int kOutputs = Epilogue::kBlockTileOutputs / kTiledConsumerWarpgroups;
  constexpr int kTokenChunks = kOutputs / kChunkBf16;
  constexpr int kRoundNTiles = Staging::kTokens / kMmaN;
  constexpr int kTokensAtOnce = kWarpgroupThreads / kTokenChunks;
  const unsigned thread = prevent_hoisting(thread_index());
  const int warpgroup = static_cast<int>(thread / kWarpgroupThreads);
  const int first_output = Epilogue::first_output(static_cast<int>(thread / kWarpSize));
  Bf16* own_results = &staging.results[thread % kQuadLanes * 2][first_output & (kOutputs - 1)];

  // Going out, a thread takes the same chunk of several tokens.
  const int own_token = static_cast<int>(thread % kWarpgroupThreads / kTokenChunks);
  const int own_channel = static_cast<int>(thread % kTokenChunks * kChunkBf16);
  const int own_end = tile.tokens - own_token;
  const bool is_grouped = gemm.lists.is_grouped();
  const std::uint32_t row_bytes = gemm.block_tiles * Epilogue::kBlockTileOutputs * sizeof(Bf16);
  Bf16* out = gemm.out + (block_tile * Epilogue::kBlockTileOutputs + warpgroup * kOutputs + own_channel);

#pragma unroll
  for (int first_n = 0; first_n < NTiles; first_n += kRoundNTiles) {
    const int first_token = first_n * kMmaN;
    if (first_token >= tile.tokens) break;
    sync_named_barrier(warpgroup, kWarpgroupThreads);  // The last round has been read.
#pragma unroll
    for (int i = 0; i < Staging::kTokens / kQuadLanes && first_n + i / 2 < NTiles; ++i) {
      const float* values = sums[first_n + i / 2].values + i % 2;
      Bf16* place = own_results + (i / 2 * kMmaN + i % 2) * Staging::kStride;
      *reinterpret_cast<Epilogue::Result*>(place) = Epilogue::result(values[0] * scales.x, values[2] * scales.y);
    }
    sync_named_barrier(warpgroup, kWarpgroupThreads);

    constexpr int kChunks = Staging::kTokens / kTokensAtOnce;
    uint4 chunks[kChunks];
    int rows[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks && first_token + i * kTokensAtOnce < NTiles * kMmaN; ++i) {
      const int token = first_token + i * kTokensAtOnce + own_token;
      chunks[i] = *reinterpret_cast<const uint4*>(&staging.results[i * kTokensAtOnce + own_token][own_channel]);
      rows[i] = is_grouped ? inputs.out_rows[token] : tile.first + token;
    }
#pragma unroll
    for (int i = 0; i < kChunks && first_token + i * kTokensAtOnce < NTiles * kMmaN; ++i) {
      store_in_row(out, rows[i], row_bytes, chunks[i], first_token + i * kTokensAtOnce < own_end);
    }
  }
}

/// Stores a warpgroup's sums for `block_tile`, which counts within the expert. `row_scales` are that block tile's.
template <int NTiles>
__device__ __forceinline__ void store_block_tile(const Gemm& gemm, const TokenTile& tile, int block_tile,
                                                 const float* row_scales, const EpilogueInputs& inputs,
                                                 Accumulator (&sums)[NTiles], Staging& staging) {
  if (gemm.in.is_fp8()) apply_token_scales(inputs, sums);
  // Unless deltas must follow them, the rows' scales wait until the results are staged, where they take no time.
  const int warp_tile = prevent_hoisting(thread_index()) / kWarpSize;
  float2 scales{1, 1};
  if (gemm.shrunk.lora.is_set()) {
    finish_sums(gemm, tile, block_tile, warp_tile, row_scales, sums);
  } else {
    scales = own_row_scales(gemm, row_scales, warp_tile);
  }
  if (gemm.gated) {
    store_block_tile_as<true>(gemm, tile, block_tile, scales, inputs, sums, staging);
  } else {
    store_block_tile_as<false>(gemm, tile, block_tile, scales, inputs, sums, staging);
  }
}

}  // namespace fresco::cuda::sm90
