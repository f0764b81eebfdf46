// The router's choice for one row. A warp holds the row's scores in registers, and removes the best one `top_k` times.
// The softmax over the chosen experts is fused, and so is the row's entry in their lists.
#pragma once

#include <cfloat>

#include "backend/cuda/device/reduce.cuh"
#include "backend/cuda/device/sort_key.cuh"
#include "backend/operations.h"

namespace fresco::cuda {

static_assert(kMaxTopK <= kWarpSize, "Each lane keeps one choice.");

/// One warp's row. It reads nothing that an earlier kernel of the pass writes.
class RowRouter {
 public:
  __device__ RowRouter(const Route& op, int row)
      : op_(op), row_(row), is_padding_(op.batch.rows[row].segment == kPadding) {
    if (op.pinned != nullptr && has_choice()) pinned_ = op.pinned[choice_index()];
  }

  /// `scores` are the row's, before `score_scale`.
  __device__ void choose(const float* scores) const {
    constexpr int kUsualExperts = 128;
    if (op_.router.rows <= kUsualExperts) {
      choose_among<kUsualExperts / kWarpSize>(scores);
    } else {
      choose_among<kMaxExperts / kWarpSize>(scores);
    }
  }

 private:
  [[nodiscard]] __device__ bool has_choice() const { return lane_index() < op_.routing.top_k; }
  [[nodiscard]] __device__ int choice_index() const { return row_ * op_.routing.top_k + lane_index(); }

  /// Each lane sorts a run of neighbouring experts. The lowest lane that has the best head then gives it up.
  template <int LaneExperts>
  __device__ void choose_among(const float* scores) const {
    // A key of 0 marks an expert that is taken or does not exist. A NaN becomes the lowest number, and can be chosen.
    SortKey keys[LaneExperts + 1]{};
#pragma unroll
    for (int i = 0; i < LaneExperts; ++i) {
      const int expert = lane_index() * LaneExperts + i;
      if (expert < op_.router.rows) keys[i] = sort_key(fmaxf(__ldcg(scores + expert), -FLT_MAX), expert);
    }
#pragma unroll
    for (int end = LaneExperts - 1; end > 0; --end) {
#pragma unroll
      for (int i = 0; i < end; ++i) {
        const SortKey lower = min(keys[i], keys[i + 1]);
        keys[i] = max(keys[i], keys[i + 1]);
        keys[i + 1] = lower;
      }
    }

    SortKey own = 0;  // Lane `k` keeps choice `k`.
    for (int k = 0; k < op_.routing.top_k; ++k) {
      const auto head = static_cast<std::uint32_t>(keys[0] >> 32U);
      const int winner =
          __ffs(__ballot_sync(kAllLanes, static_cast<int>(head == __reduce_max_sync(kAllLanes, head)))) - 1;
      const SortKey best = __shfl_sync(kAllLanes, keys[0], winner);
#pragma unroll
      for (int i = 0; i < LaneExperts; ++i) keys[i] = lane_index() == winner ? keys[i + 1] : keys[i];
      own = lane_index() == k ? best : own;
    }
    store(has_choice() ? index_of(own) : 0, value_of(own));
  }

  /// The order of an expert's list depends on how the atomics fall, but no row's result depends on its place.
  __device__ void store(int chosen, float score) const {
    const Routing& routing = op_.routing;
    const int expert = op_.pinned != nullptr ? pinned_.expert : chosen;
    const bool is_listed = has_choice() && !is_padding_;
    const int place = is_listed ? atomicAdd(&routing.loads[expert], 1) : 0;
    const float expert_scale = op_.expert_scales[chosen];

    const float exponential = __expf((score - __shfl_sync(kAllLanes, score, 0)) * op_.score_scale);
    const float weight = exponential / warp_reduce(has_choice() ? exponential : 0, Sum{}) * expert_scale;
    if (has_choice()) routing.choices[choice_index()] = {expert, op_.pinned != nullptr ? pinned_.weight : weight};
    if (!is_listed) return;
    routing.listed_rows[area(expert, op_.norm.rows) + place] = row_;
    routing.listed_choices[area(expert, op_.norm.rows) + place] = choice_index();
  }

  const Route& op_;
  int row_;
  bool is_padding_;
  Choice pinned_{};
};

}  // namespace fresco::cuda
