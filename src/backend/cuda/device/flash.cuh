// One warp's part of flash attention. The outputs of its 16 queries stay in registers, while keys and values pass
// through shared memory one tile at a time:
//
//   S = Q Kᵀ                  `compute_scores`
//   P = exp(S - reference)    `take_softmax`
//   O += P V                  `add_values`
//
// The reference is a query's largest score in some earlier tile. As in FlashAttention-4, it is raised only once P grows
// too large. So a usual tile needs neither a maximum nor a rescaling of O.
//
// A tile whose keys are all masked leaves a query's state as it was, to the bit. So a query's result does not depend on
// the other queries of its warp.
//
// S, P and O are laid out as mma.cuh says. A lane works on two queries, which are its halves 0 and 1.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/numbers.cuh"
#include "backend/cuda/device/reduce.cuh"
#include "backend/rules.h"

namespace fresco::cuda {

constexpr int kWarpQueries = kMmaM;

/// A query's reference is raised if the part of P that one of its lanes holds sums to more than this.
constexpr float kLargestLaneSum = 4096;

/// The reference before any key has been seen. It is finite, so that subtracting it from itself makes no NaN.
constexpr float kNoScore = -1e30F;

/// The outputs and the online softmax. They are the same for mma.sync and for wgmma.
template <int Channels, int TileKeys>
struct FlashState {
  using Scores = Accumulator[TileKeys / kMmaN];

  Accumulator outputs[Channels / kMmaN]{};
  float reference[2]{kNoScore, kNoScore};  ///< What the scores are taken relative to.
  float exp_sum[2]{};                      ///< Over this lane's keys only.
  KeyRange visible[2]{};

  /// The lane's query among those of the warp.
  static __device__ int own_query(int half) { return lane_index() / kQuadLanes + kMmaHalfM * half; }
  /// The first of the lane's two columns in N tile `n`. A column is a key in S, and a channel in O.
  static __device__ int own_column(int n) { return kMmaN * n + lane_index() % kQuadLanes * 2; }

  /// P in bf16, as the A operand of P V.
  struct Exponentials {
    Fragment steps[TileKeys / kMmaK];
    float sums[2]{};
  };

  /// Sets the scores that a query must not see to minus infinity. The tile starts at `first_key`.
  __device__ void mask(Scores& scores, int first_key) const {
    const auto is_cut = [&](int half) {
      return first_key < visible[half].begin || first_key + TileKeys > visible[half].end;
    };
    if (__any_sync(kAllLanes, static_cast<int>(is_cut(0) || is_cut(1))) == 0) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // One unsigned comparison tests both ends.
      const unsigned own_first = first_key + own_column(0) - visible[half].begin;
      const unsigned count = visible[half].end - visible[half].begin;
#pragma unroll
      for (int i = 0; i < TileKeys / kQuadLanes; ++i) {
        if (own_first + (i / 2 * kMmaN + i % 2) >= count) scores[i / 2].values[2 * half + i % 2] = -INFINITY;
      }
    }
  }

  [[nodiscard]] __device__ Exponentials exponentiate(const Scores& scores) const {
    Exponentials exps;
#pragma unroll
    for (int pair = 0; pair < TileKeys / kQuadLanes; ++pair) {
      const int half = pair % 2;
      const float* own = scores[pair / 2].values + 2 * half;
      const float first = fast_exp2(fmaf(own[0], kLog2E, -reference[half] * kLog2E));
      const float second = fast_exp2(fmaf(own[1], kLog2E, -reference[half] * kLog2E));
      exps.sums[half] += first + second;
      exps.steps[pair / 4].registers[pair % 4] = to_bf16x2(first, second);
    }
    return exps;
  }

  /// Adds a tile's P to the denominators. If it is too large, this first raises the reference and computes P again.
  __device__ void accept(const Scores& scores, Exponentials& exps) {
    if (__any_sync(kAllLanes, static_cast<int>(fmaxf(exps.sums[0], exps.sums[1]) > kLargestLaneSum)) != 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        raise_reference(scores, half, quad_reduce(exps.sums[half], Max{}) > kLargestLaneSum);
      exps = exponentiate(scores);
    }
    exp_sum[0] += exps.sums[0];
    exp_sum[1] += exps.sums[1];
  }

  /// The whole warp must call it, but only the queries that `want` it change.
  __device__ void raise_reference(const Scores& scores, int half, bool wants) {
    float largest = reference[half];
#pragma unroll
    for (const Accumulator& n_tile : scores)
      largest = fmaxf(largest, fmaxf(n_tile.values[2 * half], n_tile.values[2 * half + 1]));
    largest = quad_reduce(largest, Max{});
    const float rescale = wants ? fast_exp2((reference[half] - largest) * kLog2E) : 1;
    if (wants) reference[half] = largest;
    exp_sum[half] = __fmul_rn(exp_sum[half], rescale);
#pragma unroll
    for (Accumulator& output : outputs) {
      output.values[2 * half] *= rescale;
      output.values[2 * half + 1] *= rescale;
    }
  }

  [[nodiscard]] __device__ Exponentials take_softmax(Scores& scores, int first_key) {
    mask(scores, first_key);
    Exponentials exps = exponentiate(scores);
    accept(scores, exps);
    return exps;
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
  __device__ void add_values(const Bf16* values, int stride, const State::Exponentials& exps) {
    const LdmatrixPlace own = place_in_kn();
#pragma unroll
    for (int key = 0; key < TileKeys; key += kMmaK) {
      const Fragment& a = exps.steps[key / kMmaK];
#pragma unroll
      for (int channel = 0; channel < Channels; channel += 2 * kMmaN) {
        const Fragment b = ldmatrix_transposed(values + (key + own.row) * stride + channel + own.column);
        mma_bf16(&this->outputs[channel / kMmaN], a, b);
      }
    }
  }
};

}  // namespace fresco::cuda
