// One warp's part of flash attention. The outputs of its 16 queries stay in registers, while keys and values pass
// through shared memory one tile at a time:
//
//   S = Q Kᵀ                    `compute_scores`
//   P = exp(S - running max)    `update_softmax`, which also rescales O when the maximum grows
//   O += P V                    `add_values`
//
// S, P and O are laid out as mma.cuh says. A lane works on two queries, which are its halves 0 and 1.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/rules.h"

namespace fresco::cuda {

constexpr int kWarpQueries = kMmaM;

/// The running maximum before any key has been seen. It is finite, so that subtracting it from itself makes no NaN.
constexpr float kNoScore = -1e30F;

/// The outputs and the online softmax. They are the same for mma.sync and for wgmma.
template <int Channels, int TileKeys>
struct FlashState {
  using Scores = Accumulator[TileKeys / kMmaN];

  Accumulator outputs[Channels / kMmaN]{};
  float max_score[2]{kNoScore, kNoScore};
  float exp_sum[2]{};  ///< Over this lane's keys only.
  KeyRange visible[2]{};

  /// The lane's query among those of the warp.
  static __device__ int own_query(int half) { return lane_index() / kQuadLanes + kMmaHalfM * half; }
  /// The first of the lane's two columns in N tile `n`. A column is a key in S, and a channel in O.
  static __device__ int own_column(int n) { return kMmaN * n + lane_index() % kQuadLanes * 2; }

  /// Masks the scores of the tile that starts at `first_key`, replaces them with P, and rescales the outputs to match.
  __device__ void update_softmax(Scores& scores, int first_key) {
    constexpr int kLaneKeys = TileKeys / kQuadLanes;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto score = [&](int i) -> float& { return scores[i / 2].values[2 * half + i % 2]; };
      if (first_key < visible[half].begin || first_key + TileKeys > visible[half].end) {
#pragma unroll
        for (int i = 0; i < kLaneKeys; ++i) {
          const int key = first_key + own_column(i / 2) + i % 2;
          if (key < visible[half].begin || key >= visible[half].end) score(i) = -INFINITY;
        }
      }

      float new_max = max_score[half];
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) new_max = fmaxf(new_max, score(i));
      new_max = quad_reduce(new_max, Max{});
      const float rescale = fast_exp2((max_score[half] - new_max) * kLog2E);
      max_score[half] = new_max;

      exp_sum[half] *= rescale;
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) {
        score(i) = fast_exp2(fmaf(score(i), kLog2E, -new_max * kLog2E));
        exp_sum[half] += score(i);
      }

      const bool no_maximum_grew = __all_sync(kAllLanes, static_cast<int>(rescale == 1)) != 0;
      if (no_maximum_grew) continue;
#pragma unroll
      for (Accumulator& output : outputs) {
        output.values[2 * half] *= rescale;
        output.values[2 * half + 1] *= rescale;
      }
    }
  }

  /// Rounds the 16 keys of P that belong to one mma step to bf16, as the A operand of P V.
  static __device__ Fragment as_a_operand(const Scores& exps, int step) {
    const float* low = exps[2 * step].values;
    const float* high = exps[2 * step + 1].values;
    return {{to_bf16x2(low[0], low[1]), to_bf16x2(low[2], low[3]), to_bf16x2(high[0], high[1]),
             to_bf16x2(high[2], high[3])}};
  }

  /// The softmax's denominator. The whole warp must call it.
  [[nodiscard]] __device__ float denominator(int half) const { return quad_reduce(exp_sum[half], Sum{}); }

  /// The lane's two channels of N tile `n`, times `factor`.
  [[nodiscard]] __device__ float2 scaled_output(int half, int n, float factor) const {
    return {outputs[n].values[2 * half] * factor, outputs[n].values[2 * half + 1] * factor};
  }
};

/// Adds the two GEMMs on mma.sync, for which the queries stay in registers too.
template <int Channels, int TileKeys>
struct FlashWarp : FlashState<Channels, TileKeys> {
  using State = FlashState<Channels, TileKeys>;
  using Scores = State::Scores;

  Fragment queries[Channels / kMmaK]{};

  __device__ void load_query(int half, const Bf16* query) {
#pragma unroll
    for (int i = 0; i < Channels / kMmaN; ++i) {
      const auto* pair = reinterpret_cast<const std::uint32_t*>(query + State::own_column(i));
      queries[i / 2].registers[i % 2 * 2 + half] = *pair;
    }
  }

  /// `keys` is [key][stride], in shared memory.
  __device__ void compute_scores(const Bf16* keys, int stride, Scores& scores) const {
    const LdmatrixPlace own = place_in_nk();
#pragma unroll
    for (int step = 0; step < Channels / kMmaK; ++step) {
#pragma unroll
      for (int key = 0; key < TileKeys; key += 2 * kMmaN) {
        const Fragment b = ldmatrix(keys + (key + own.row) * stride + kMmaK * step + own.column);
        mma_bf16(&scores[key / kMmaN], queries[step], b);
      }
    }
  }

  /// `values` is [key][stride], in shared memory.
  __device__ void add_values(const Bf16* values, int stride, const Scores& exps) {
    const LdmatrixPlace own = place_in_kn();
#pragma unroll
    for (int key = 0; key < TileKeys; key += kMmaK) {
      const Fragment a = State::as_a_operand(exps, key / kMmaK);
#pragma unroll
      for (int channel = 0; channel < Channels; channel += 2 * kMmaN) {
        const Fragment b = ldmatrix_transposed(values + (key + own.row) * stride + channel + own.column);
        mma_bf16(&this->outputs[channel / kMmaN], a, b);
      }
    }
  }
};

}  // namespace fresco::cuda
