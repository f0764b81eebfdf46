// The end of the attention kernels. A block stores its results, or else its split's partial results, which the last
// split to finish then joins. launch/attention_plan.h explains the splits.
#pragma once

#include "backend/cuda/device/flash.cuh"
#include "backend/cuda/device/query_tile.cuh"

namespace fresco::cuda {

/// Half of a warp's results, normalised, in fp16. The padding avoids bank conflicts.
using ResultStaging = uint4[kMmaHalfM][kSliceChannels / kChunkBf16 + 1];

/// A block's results are `slices` slices of each of its tile's queries. Its first `warps` warps hold them, and each of
/// those warps must call `store`.
struct AttentionResults {
  const Attention& op;
  const AttentionPlan& plan;
  const QueryTile& tile;
  int first_slice;
  int slices;  ///< 1 or 2.
  int warps;
  int barrier;  ///< The named barrier at which the warps meet.

  /// The warp holds slice `slice` of the queries from `first` on. Both count within the block.
  template <int TileKeys>
  __device__ void store(const FlashState<kSliceChannels, TileKeys>& warp, int first, int slice,
                        ResultStaging& staging) const {
    const std::size_t first_partial = area(block_x(), kBlockResults);
    const bool is_split = tile.splits() > 1;
    // Lane `i` works out where query `i` goes.
    const int own_result = (first + lane_index() % kWarpQueries) * slices + slice;
    const int own_place = is_split ? static_cast<int>(first_partial) + own_result : place_of(own_result);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int rest = tile.count() - first - half * kMmaHalfM;
      if (rest <= 0) break;
      const float denominator = warp.denominator(half);
      const float factor = fast_reciprocal(denominator);
      if (is_split && warp.own_column(0) == 0) {
        plan.partial_softmax[first_partial + (first + warp.own_query(half)) * slices + slice] = {warp.reference[half],
                                                                                                 denominator};
      }
      auto* own_words = reinterpret_cast<std::uint32_t*>(staging[warp.own_query(0)]) + lane_index() % kQuadLanes;
#pragma unroll
      for (int n = 0; n < kSliceChannels / kMmaN; ++n) {
        const float2 pair = warp.scaled_output(half, n, factor);
        own_words[n * kQuadLanes] = to_f16x2(pair.x, pair.y);
      }
      __syncwarp();
      const auto store_each = [&](auto store) {
        uint4 channels[kMmaHalfM];
        int places[kMmaHalfM];
#pragma unroll
        for (int i = 0; i < kMmaHalfM; ++i) {
          channels[i] = staging[i][lane_index()];
          places[i] = __shfl_sync(kAllLanes, own_place, half * kMmaHalfM + i);
        }
#pragma unroll
        for (int i = 0; i < kMmaHalfM; ++i) store(own_offset(places[i]), channels[i], i < rest);
      };
      if (is_split) {
        store_each([&](std::size_t at, uint4 channels, bool exists) {
          if (exists) *reinterpret_cast<uint4*>(plan.partial_outputs + at) = channels;
        });
      } else if (op.out.is_fp8()) {
        store_each([&](std::size_t at, uint4 channels, bool exists) {
          const uint2 codes = to_e4m3x8(Float8::of_f16(channels) * (1 / kAttendedFp8Scale));
          if (exists) *reinterpret_cast<uint2*>(op.out.fp8_codes() + at) = codes;
        });
      } else {
        store_each([&](std::size_t at, uint4 channels, bool exists) {
          const uint4 bits = to_bf16x8(Float8::of_f16(channels));
          if (exists) *reinterpret_cast<uint4*>(op.out.values + at) = bits;
        });
      }
      __syncwarp();
    }
    if (tile.splits() == 1 || !is_last_split()) return;
    static_assert(kMaxSplits == 16);
    if (tile.splits() == 2) join<2>();
    if (tile.splits() == 4) join<4>();
    if (tile.splits() == 8) join<8>();
    if (tile.splits() == 16) join<16>();
  }

  /// A result's index in [row][head][slice].
  [[nodiscard]] __device__ int place_of(int result) const {
    const int head = tile.head_index(result >> (slices - 1));
    return head * (op.head_size / kSliceChannels) + first_slice + (result & (slices - 1));
  }

  /// A lane stores eight channels of a result.
  static __device__ std::size_t own_offset(int place) {
    return std::size_t{static_cast<unsigned>(place)} * kSliceChannels + lane_index() * kChunkBf16;
  }

  __device__ void store_result(int result, const Float8& channels, float factor) const {
    const std::size_t at = own_offset(place_of(result));
    if (op.out.is_fp8()) {
      store8(op.out.fp8_codes() + at, channels * (factor / kAttendedFp8Scale));
    } else {
      store8(op.out.values + at, channels * factor);
    }
  }

  [[nodiscard]] __device__ int block_of_split(int split) const {
    return block_x() + (split - tile.split()) * plan.tile_blocks.value();
  }

  [[nodiscard]] __device__ bool is_last_split() const {
    sync_named_barrier(barrier, warps * kWarpSize);
    const bool is_last = thread_index() == 0 && count_arrival(plan.arrivals + block_of_split(0)) == tile.splits();
    return any_at_named_barrier(barrier, warps * kWarpSize, is_last);
  }

  /// Averages the splits' outputs by their shares of the softmax. A warp takes a result, and a lane eight channels. The
  /// data lies in L2, so many loads must be in flight.
  template <int Splits>
  __device__ void join() const {
    constexpr int kResultsInFlight = kMaxSplits / Splits;
    const int results = tile.count() * slices;
    const int channel = lane_index() * kChunkBf16;
#pragma unroll 1
    for (int first = warp_index(); first < results; first += warps * kResultsInFlight) {
      float2 softmax[kResultsInFlight][Splits];
      uint4 outputs[kResultsInFlight][Splits];
#pragma unroll
      for (int i = 0; i < kMaxSplits; ++i) {
        const int result = min(first + i / Splits * warps, results - 1);
        const std::size_t at = area(block_of_split(i % Splits), kBlockResults) + result;
        softmax[i / Splits][i % Splits] = __ldcg(plan.partial_softmax + at);
        outputs[i / Splits][i % Splits] =
            __ldcg(reinterpret_cast<const uint4*>(plan.partial_outputs + at * kSliceChannels + channel));
      }
#pragma unroll
      for (int i = 0; i < kResultsInFlight; ++i) {
        if (const int result = first + i * warps; result < results) join_result(softmax[i], outputs[i], result);
      }
    }
  }

  template <int Splits>
  __device__ void join_result(const float2 (&softmax)[Splits], const uint4 (&outputs)[Splits], int result) const {
    float max_score = kNoScore;
#pragma unroll
    for (const float2& split : softmax) max_score = fmaxf(max_score, split.x);
    float denominator = 0;
    float4 low{};
    float4 high{};
#pragma unroll
    for (int split = 0; split < Splits; ++split) {
      // The intrinsics keep the compiler from fusing them differently for different results.
      const float share = __fmul_rn(softmax[split].y, fast_exp2((softmax[split].x - max_score) * kLog2E));
      denominator = __fadd_rn(denominator, share);
      low = multiply_add(from_f16x4({outputs[split].x, outputs[split].y}), share, low);
      high = multiply_add(from_f16x4({outputs[split].z, outputs[split].w}), share, high);
    }
    store_result(result, {low, high}, fast_reciprocal(denominator));
  }
};

}  // namespace fresco::cuda
