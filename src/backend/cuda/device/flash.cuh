// One warp's part of flash attention: 16 queries and their sums stay in registers, while keys and values pass through
// shared memory a tile at a time.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/threads.cuh"
#include "backend/rules.h"

namespace fresco::cuda::sm80 {

constexpr int kWarpQueries = 16;
constexpr float kNoScore = -1e30F;  // finite, so that a query that has seen no key yet makes no NaN

/// A lane has a share of two of the warp's queries, its upper and its lower `half`: two channels in every eight.
template <int Channels, int Keys>
struct FlashSums {
  using Scores = Accumulator[Keys / 8];

  Accumulator sums[Channels / 8]{};
  float top[2]{kNoScore, kNoScore};
  float mass[2]{};  // over this lane's keys only
  KeyRange visible[2]{};

  static __device__ int own_query(int half) { return lane_index() / 4 + 8 * half; }
  static __device__ int own_channel(int eight) { return 8 * eight + lane_index() % 4 * 2; }

  /// Masks the scores, turns them into weights, and rescales the sums so far to match.
  __device__ void continue_softmax(Scores& scores, int first_key) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto score_at = [&](int i) -> float& { return scores[i / 2].values[2 * half + i % 2]; };
      if (first_key < visible[half].begin || first_key + Keys > visible[half].end) {
#pragma unroll
        for (int i = 0; i < Keys / 4; ++i) {
          const int key = first_key + own_channel(i / 2) + i % 2;
          if (key < visible[half].begin || key >= visible[half].end) score_at(i) = -INFINITY;
        }
      }
      float new_top = top[half];
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) new_top = fmaxf(new_top, score_at(i));
      new_top = across_lanes<4>(new_top, Max{});
      const float rescale = power_of_two((top[half] - new_top) * kLog2E);
      top[half] = new_top;
      mass[half] *= rescale;
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        score_at(i) = power_of_two(fmaf(score_at(i), kLog2E, -new_top * kLog2E));
        mass[half] += score_at(i);
      }
      if (__all_sync(kAllLanes, static_cast<int>(rescale == 1)) != 0) continue;
#pragma unroll
      for (Accumulator& sum : sums) {
        sum.values[2 * half] *= rescale;
        sum.values[2 * half + 1] *= rescale;
      }
    }
  }

  /// The weights of 16 keys, as the left operand of the values' product.
  static __device__ Fragment as_operand(const Scores& weights, int step) {
    const float* low = weights[2 * step].values;
    const float* high = weights[2 * step + 1].values;
    return {{pack_bf16(low[0], low[1]), pack_bf16(low[2], low[3]), pack_bf16(high[0], high[1]),
             pack_bf16(high[2], high[3])}};
  }

  /// All of the warp must call it.
  [[nodiscard]] __device__ float total_mass(int half) const { return across_lanes<4>(mass[half], Sum{}); }

  [[nodiscard]] __device__ float2 result(int half, int eight, float factor) const {
    return {sums[eight].values[2 * half] * factor, sums[eight].values[2 * half + 1] * factor};
  }
};

/// With the queries in registers too, for mma.sync.
template <int Channels, int Keys>
struct FlashWarp : FlashSums<Channels, Keys> {
  using Base = FlashSums<Channels, Keys>;
  using Scores = Base::Scores;

  Fragment queries[Channels / 16]{};

  __device__ void load_query(int half, const Bf16* query) {
#pragma unroll
    for (int i = 0; i < Channels / 8; ++i) {
      queries[i / 2].registers[i % 2 * 2 + half] =
          *reinterpret_cast<const std::uint32_t*>(query + Base::own_channel(i));
    }
  }

  __device__ void score(const Bf16* keys, int stride, Scores& scores) const {
    const int2 lane = across_then_down(lane_index());
#pragma unroll
    for (int step = 0; step < Channels / 16; ++step) {
#pragma unroll
      for (int key = 0; key < Keys; key += 16) {
        multiply_add(&scores[key / 8], queries[step],
                     load_matrices(keys + (key + lane.y) * stride + 16 * step + lane.x));
      }
    }
  }

  __device__ void add_values(const Bf16* values, int stride, const Scores& weights) {
    const int2 lane = down_then_across(lane_index());
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
      const Fragment left = Base::as_operand(weights, key / 16);
#pragma unroll
      for (int channel = 0; channel < Channels; channel += 16) {
        multiply_add(&this->sums[channel / 8], left,
                     load_matrices_transposed(values + (key + lane.y) * stride + channel + lane.x));
      }
    }
  }
};

}  // namespace fresco::cuda::sm80
