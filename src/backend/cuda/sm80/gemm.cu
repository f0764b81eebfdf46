// The dense and grouped GEMM on mma.sync, for every format. launch/gemm.h gives the shapes, and the multipliers have
// the arithmetic. The gather of an expert's tokens, the scales, LoRA's deltas, GeGLU and the rounding of its result to
// int8 are fused.
//
// A block takes one block tile and one token tile, at the narrowest of four widths that holds its tokens:
//
//                         K tile                   16 to 64 tokens
//                        +------------------+     +---------------+
//   2 warp tiles, warp 0 |     weights,     |     |               |
//   2 warp tiles, warp 1 |     unpacked     | ->  | accumulators, |
//   2 warp tiles, warp 2 |   in registers   |     |   128 rows    |
//   2 warp tiles, warp 3 |                  |     |               |
//                        +------------------+     +---------------+
//
// A canvas gives an expert about 24 tokens, so the grouped GEMM is bound by memory. A cp.async pipeline keeps the bus
// busy. Each stage has one K tile, and there are as many stages as fit the block's budget: from two to four.
//
// A dense matrix may have too few block tiles to fill the card. Its blocks then have up to three K slices. A slice is
// four warps with a pipeline of their own. The slices take the K tiles in turn, and add up their sums at the end.
// That changes the order of a sum, so the number of slices follows from the matrix alone.
#include <algorithm>

#include "backend/cuda/device/epilogue.cuh"
#include "backend/cuda/device/locate.cuh"
#include "backend/cuda/launch/launch.cuh"
#include "backend/cuda/sm80/float_multiplier.cuh"
#include "backend/cuda/sm80/int8_multiplier.cuh"
#include "backend/cuda/sm80/kernels.h"
#include "backend/cuda/sm80/round_to_int8.cuh"

namespace fresco::cuda::sm80 {
namespace {

constexpr int kMaxStages = 4;

struct KSlice {
  int index;
  int count;

  __device__ void sync() const {
    static_assert(kGemmBudget.blocks == 3, "Each slice has a barrier.");
    if (index == 0) return sync_named_barrier<0>(kSliceThreads);
    if (index == 1) return sync_named_barrier<1>(kSliceThreads);
    sync_named_barrier<2>(kSliceThreads);
  }
};

/// The slices' pipelines, one after the other.
__device__ std::byte* pipelines() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

/// Where a tile's token lies in the input.
__device__ int in_row(const Gemm& gemm, const TokenTile& tile, int token) {
  return gemm.lists.is_grouped() ? gemm.in_rows(tile)[token] : tile.first + token;
}

/// A thread's share of a slice's copies, which walks along the K tiles.
template <class Multiplier, int Width>
class StageLoader {
 public:
  static constexpr int kTokensBytes = Width * Multiplier::kTokenBytes;

  __device__ StageLoader(const Gemm& gemm, const TokenTile& tile, KSlice slice)
      : weights_(gemm.block_tile(tile.expert, block_x()) + slice.index * Multiplier::kWeightBytes +
                 own_thread() * kChunkBytes),
        tokens_(gemm.tokens() + slice.index * Multiplier::kTokenBytes),
        slices_(slice.count),
        tokens_left_(own_token() < kRoundTokens ? tile.tokens - own_token() : 0) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int row = in_row(gemm, tile, min(own_token() + round * kRoundTokens, tile.tokens - 1));
      rows_[round] = row * gemm.k_tiles * kTokenChunks + own_chunk();
    }
  }

  /// Starts to copy the next K tile to the stage at this `shared_address`.
  __device__ void start_copy(std::uint32_t stage) {
    constexpr int kRoundBytes = kChunkBytes * kSliceThreads;
    const std::uint32_t weights = stage + kTokensBytes + own_thread() * kChunkBytes;
#pragma unroll
    for (int at = 0; at < Multiplier::kWeightBytes; at += kRoundBytes) {
      const bool is_whole_round = at + kRoundBytes <= Multiplier::kWeightBytes;
      if (is_whole_round || at + own_thread() * kChunkBytes < Multiplier::kWeightBytes)
        copy_async(weights + at, weights_ + at);
    }
    weights_ += slices_ * Multiplier::kWeightBytes;

    const std::uint32_t tokens = stage + Multiplier::token_offset(own_token(), own_chunk());
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (round * kRoundTokens < tokens_left_)
        copy_async(tokens + round * kRoundTokens * Multiplier::kTokenBytes,
                   tokens_ + area(prevent_hoisting(rows_[round]), kChunkBytes));
    }
    tokens_ += slices_ * Multiplier::kTokenBytes;
  }

 private:
  // A thread copies the same chunk of one token in each round.
  static constexpr int kTokenChunks = Multiplier::kTokenBytes / kChunkBytes;
  static constexpr int kRoundTokens = kSliceThreads / kTokenChunks;
  static constexpr int kRounds = ceil_div(Width, kRoundTokens);

  static __device__ int own_thread() { return thread_index() % kSliceThreads; }
  static __device__ int own_token() { return own_thread() / kTokenChunks; }
  static __device__ int own_chunk() { return own_thread() % kTokenChunks; }

  const std::byte* weights_;
  const std::byte* tokens_;
  int slices_;
  int tokens_left_;
  int rows_[kRounds];  // The thread's chunks, counted from `tokens_`.
};

/// Multiplies the slice's K tiles. Past the tile's last token a stage holds stale data, whose sums are never stored.
template <class Multiplier, int Width>
__device__ void main_loop(const Gemm& gemm, const TokenTile& tile, KSlice slice, Sums& sums) {
  using Loader = StageLoader<Multiplier, Width>;
  constexpr int kPipelineBytes = Multiplier::kBudget.shared_bytes;
  constexpr int kStageBytes = Loader::kTokensBytes + Multiplier::kWeightBytes;
  constexpr int kStages = std::min(kPipelineBytes / kStageBytes, int{kMaxStages});
  static_assert(kStages >= 2);
  static_assert(sizeof(Sums) * kSliceThreads <= kPipelineBytes, "A pipeline can hold the sums for `reduce_slices`.");
  const int first_stage = slice.index * kPipelineBytes;
  const int last_stage = first_stage + (kStages - 1) * kStageBytes;
  const int steps = ceil_div(gemm.k_tiles - slice.index, slice.count);

  Loader loader(gemm, tile, slice);
  const auto prefetch = [&](int step, int stage) {
    if (step < steps) loader.start_copy(shared_address(pipelines()) + stage);
    commit_copies();
  };
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) prefetch(step, first_stage + step * kStageBytes);
  int stage = last_stage;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_committed_copies<kStages - 2>();
    slice.sync();
    prefetch(step + kStages - 1, stage);
    stage = stage == last_stage ? first_stage : stage + kStageBytes;
    Multiplier::template multiply<Width>(gemm, pipelines() + stage, tile.tokens, sums);
  }
  // compute-sanitizer sees races unless all slices pass equally many barriers.
  if (steps * slice.count < gemm.k_tiles) slice.sync();
}

/// Adds the sums of all slices to those of the first. They pass through the pipelines, which are idle by now.
__device__ void reduce_slices(KSlice slice, int tokens, Sums& sums) {
  // [accumulator][slice, without the first][thread]
  float4* partials = reinterpret_cast<float4*>(pipelines()) + thread_index() % kSliceThreads;
  const auto for_each_accumulator = [&](int of_slice, auto visit) {
#pragma unroll
    for (int i = 0; i < kTilesPerWarp * kMaxTileTokens / kMmaN; ++i) {
      const int warp_tile = i % kTilesPerWarp;
      const int n_tile = i / kTilesPerWarp;
      if (n_tile * kMmaN >= tokens) continue;
      visit(sums[warp_tile][n_tile].values, partials[(i * (slice.count - 1) + of_slice - 1) * kSliceThreads]);
    }
  };
  const auto send = [](const float* own, float4& partial) { memcpy(&partial, own, sizeof partial); };
  const auto add = [](float* own, float4 partial) {
    const float4 sum = partial + float4{own[0], own[1], own[2], own[3]};
    memcpy(own, &sum, sizeof sum);
  };

  __syncthreads();
  if (slice.index > 0) for_each_accumulator(slice.index, send);
  __syncthreads();
  for (int other = 1; slice.index == 0 && other < slice.count; ++other) for_each_accumulator(other, add);
}

/// The lanes look up the tokens' scales together, so that no sum waits for a load of its own.
__device__ void apply_token_scales(const Gemm& gemm, const TokenTile& tile, Sums& sums) {
  float scales[kMaxTileTokens / kWarpSize];
#pragma unroll
  for (int i = 0; i < kMaxTileTokens / kWarpSize; ++i) {
    const int token = min(i * kWarpSize + lane_index(), tile.tokens - 1);
    scales[i] = gemm.in.fp8_scales[in_row(gemm, tile, token)];
  }
#pragma unroll
  for (int n = 0; n < kMaxTileTokens / kMmaN; ++n) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = n * kMmaN + lane_index() % kQuadLanes * 2 + i;
      const float scale = __shfl_sync(kAllLanes, scales[n * kMmaN / kWarpSize], token);
#pragma unroll
      for (auto& of_warp_tile : sums) {
        of_warp_tile[n].values[i] *= scale;
        of_warp_tile[n].values[2 + i] *= scale;
      }
    }
  }
}

/// The first slice's results, as they pass through its pipeline to be stored in whole chunks. The padding avoids bank
/// conflicts.
template <bool Gated>
using Results = Bf16[kMaxTileTokens][LaneEpilogue<Gated>::kBlockTileOutputs + kChunkBf16];

template <bool Gated>
__device__ void stage_results(const TokenTile& tile, const Sums& sums, Results<Gated>& results) {
  using Epilogue = LaneEpilogue<Gated>;
  static_assert(kTilesPerWarp == 2);
  const int outputs[]{Epilogue::first_output(own_warp_tile(0)), Epilogue::first_output(own_warp_tile(1))};
#pragma unroll
  for (int n = 0; n < kMaxTileTokens / kMmaN; ++n) {
    if (n * kMmaN >= tile.tokens) break;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = n * kMmaN + lane_index() % kQuadLanes * 2 + i;
#pragma unroll
      for (int j = 0; j < kTilesPerWarp; ++j) {
        *reinterpret_cast<Epilogue::Result*>(&results[token][outputs[j]]) =
            Epilogue::result(sums[j][n].values[i], sums[j][n].values[2 + i]);
      }
    }
  }
}

template <bool Gated>
__device__ void store_sums(const Gemm& gemm, const TokenTile& tile, KSlice slice, const Sums& sums) {
  constexpr int kOutputs = LaneEpilogue<Gated>::kBlockTileOutputs;
  constexpr int kTokenChunks = kOutputs / kChunkBf16;
  constexpr int kRoundTokens = kSliceThreads / kTokenChunks;
  const int own_token = thread_index() / kTokenChunks;
  const int own_output = thread_index() % kTokenChunks * kChunkBf16;
  int out_rows[kMaxTileTokens / kRoundTokens];
#pragma unroll
  for (int round = 0; round < std::ssize(out_rows); ++round) {
    const int token = min(round * kRoundTokens + own_token, tile.tokens - 1);
    out_rows[round] = gemm.lists.is_grouped() ? gemm.out_rows(tile)[token] : tile.first + token;
  }

  auto& results = *reinterpret_cast<Results<Gated>*>(pipelines());
  slice.sync();
  stage_results<Gated>(tile, sums, results);
  slice.sync();
#pragma unroll
  for (int round = 0; round < std::ssize(out_rows); ++round) {
    if (round * kRoundTokens >= tile.tokens) break;
    const int token = round * kRoundTokens + own_token;
    const bool exists = token < tile.tokens;
    const uint4 chunk = exists ? *reinterpret_cast<const uint4*>(&results[token][own_output]) : uint4{};
    const std::size_t place = area(out_rows[round], gemm.block_tiles) + block_x();
    if (Gated && gemm.int8_reader_groups > 0) {
      static_assert(!Gated || kOutputs == sizeof(Int8Tokens::codes), "A block tile gives one K tile of the next GEMM.");
      store_as_int8(Float8::of_bf16(chunk), gemm.int8_reader_groups,
                    exists ? reinterpret_cast<Int8Tokens*>(gemm.out) + place : nullptr);
    } else if (exists) {
      *reinterpret_cast<uint4*>(gemm.out + place * kOutputs + own_output) = chunk;
    }
  }
}

/// The grid is [block tiles of one expert][token tiles of all experts], and a token tile has at most `width` tokens.
template <class Multiplier>
__global__ void __launch_bounds__(Multiplier::kBudget.merged().threads, 1)
    gemm_kernel(const __grid_constant__ Gemm gemm, int width) {
  await_inputs();
  const auto tiles_of = [&](int expert) { return ceil_div(gemm.lists.load(expert), kMaxTileTokens); };
  const auto [expert, index] =
      gemm.lists.is_grouped() ? locate(block_y(), gemm.lists.experts, tiles_of) : Place{0, block_y()};
  if (expert == gemm.lists.experts) return;
  const TokenTile tile{expert, index * width, min(width, gemm.lists.load(expert) - index * width)};
  const KSlice slice{thread_index() / kSliceThreads, thread_count() / kSliceThreads};

  Sums sums{};
  switch (round_up(tile.tokens, kWidthStep)) {
    case 16:
      main_loop<Multiplier, 16>(gemm, tile, slice, sums);
      break;
    case 32:
      main_loop<Multiplier, 32>(gemm, tile, slice, sums);
      break;
    case 48:
      main_loop<Multiplier, 48>(gemm, tile, slice, sums);
      break;
    default:
      main_loop<Multiplier, kMaxTileTokens>(gemm, tile, slice, sums);
  }
  if (slice.count > 1) reduce_slices(slice, tile.tokens, sums);
  if (slice.index > 0) return;
  if (gemm.in.is_fp8()) apply_token_scales(gemm, tile, sums);
  const float* row_scales = gemm.block_tile_scales(tile.expert, block_x());
#pragma unroll
  for (int i = 0; i < kTilesPerWarp; ++i) finish_sums(gemm, tile, block_x(), own_warp_tile(i), row_scales, sums[i]);
  if (gemm.gated) {
    store_sums<true>(gemm, tile, slice, sums);
  } else {
    store_sums<false>(gemm, tile, slice, sums);
  }
}

struct Variant {
  void (*kernel)(Gemm, int);
  Budget budget;  ///< Of one slice.
};

template <class Multiplier>
constexpr Variant kVariant{gemm_kernel<Multiplier>, Multiplier::kBudget};

template <Format F>
Variant int8_variant(const Scaling& scaling) {
  if constexpr (may_be_centred(F)) {
    if (scaling.centred) return kVariant<Int8Multiplier<F, 4, false>>;
  }
  if (scaling.groups == 1) return kVariant<Int8Multiplier<F, 1, true>>;
  return scaling.groups == 2 ? kVariant<Int8Multiplier<F, 2, true>> : kVariant<Int8Multiplier<F, 4, true>>;
}

Variant variant_for(const Gemm& gemm) {
  return with_format(gemm.format, [&]<Format F>() -> Variant {
    const int row_words = gemm.scaling.row_words;
    if constexpr (is_integer(F)) {
      if (gemm.multiplies_int8) return int8_variant<F>(gemm.scaling);
      if (row_words == 1) return kVariant<FloatMultiplier<F, 1>>;
      return row_words == 2 ? kVariant<FloatMultiplier<F, 2>> : kVariant<FloatMultiplier<F, 4>>;
    } else if constexpr (F == Format::table4) {
      return gemm.multiplies_int8 ? kVariant<Int8Multiplier<F, 2, false>> : kVariant<FloatMultiplier<F, 1>>;
    } else {
      return kVariant<FloatMultiplier<F, F == Format::nvfp4 ? 1 : 0>>;
    }
  });
}

/// Wider token tiles load and unpack each weight less often, and narrower ones make more blocks to fill the card with.
int dense_width(const Queue& queue, const Gemm& gemm, int rows) {
  constexpr int kWeightsInTokens = 48;  // A K tile of weights takes as long as multiplying this many tokens.
  return std::ranges::min({kMaxTileTokens, 48, 32, 16}, {}, [&](int width) {
    const int waves = ceil_div(gemm.block_tiles * ceil_div(rows, width), queue.sm_count());
    return waves * (width + kWeightsInTokens);
  });
}

/// As many slices as still let all blocks of a usual canvas run at once, and leave each slice enough K tiles to pay for
/// filling its pipeline.
int dense_slices(const Queue& queue, const Gemm& gemm, const Budget& budget) {
  constexpr int kUsualRows = 256;
  constexpr int kLeastKTilesPerSlice = 10;
  const int blocks = gemm.block_tiles * ceil_div(kUsualRows, dense_width(queue, gemm, kUsualRows));
  const int that_fit = budget.blocks * queue.sm_count() / std::max(blocks, queue.sm_count());
  return std::max(1, std::min(that_fit, gemm.k_tiles / kLeastKTilesPerSlice));
}

}  // namespace

void run_gemm(Queue& queue, const char* name, const Gemm& gemm) {
  const auto [kernel, budget] = variant_for(gemm);
  const int width = dense_width(queue, gemm, gemm.lists.rows);
  const int slices = dense_slices(queue, gemm, budget);
  const dim3 blocks(gemm.block_tiles, ceil_div(gemm.lists.rows, width));
  launch(queue, name, kernel, {blocks, slices * budget.threads, slices * budget.shared_bytes}, gemm, width);
}

void run_grouped_gemm(Queue& queue, const char* name, const Gemm& gemm, int choices) {
  const auto [kernel, budget] = variant_for(gemm);
  // At worst, each expert's tokens end with a partial tile.
  const dim3 blocks(gemm.block_tiles, choices / kMaxTileTokens + std::min(choices, gemm.lists.experts));
  launch(queue, name, kernel, {blocks, budget.threads, budget.shared_bytes}, gemm, kMaxTileTokens);
}

int compiled_capability() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, gemm_kernel<FloatMultiplier<Format::fp8>>),
        "looking for this card's kernels");
  return attributes.ptxVersion;
}

}  // namespace fresco::cuda::sm80
