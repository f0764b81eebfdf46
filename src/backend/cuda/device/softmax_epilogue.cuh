// The softcap and the softmax as the epilogue of the head's GEMM, for mma.sync and wgmma alike. For each row and tile
// it stores the exponentials, as bf16 on the plain scale (see launch/head_softmax.h), and a summary with the tile's
// maximum and sums. kernels/sample.cu takes it from there.
#pragma once

#include "backend/cuda/device/mma.cuh"
#include "backend/cuda/device/softmax.cuh"

namespace fresco::cuda {

/// The vocabulary is a multiple of this many tokens, so the epilogue need not look for its end more often.
constexpr int kVocabularyGranule = 64;
constexpr int kGranuleNTiles = kVocabularyGranule / kMmaN;

__device__ inline bool has_temperature(const Denoising* rule) {
  return rule != nullptr && draws(*rule) && rule->temperature != 1;
}

/// The epilogue for one of a lane's two rows, which it shares with its quad. `rule` is null for a row that is left
/// alone. Only if the draw has a temperature of its own does it need exponentials of its own.
template <bool HasTemperature, int NTiles>
__device__ void softmax_of_row(const Head& op, const FusedHead& head, const Accumulator (&logits)[NTiles], int half,
                               int row, const Denoising* rule, int tile) {
  constexpr int kTileTokens = NTiles * kMmaN;
  const int n_tiles = min(kTileTokens, op.table.rows - tile * kTileTokens) / kMmaN;

  // Find the tile's maximum. The softcap keeps the logits' order, so it can come afterwards.
  float lane_max = -INFINITY;
  int lane_argmax = 0;  // From the lane's first token.
#pragma unroll
  for (int i = 0; i < kTileTokens / kQuadLanes; ++i) {
    const int n = i / 2;
    if (i % (2 * kGranuleNTiles) == 0 && n >= n_tiles) break;
    const float logit = logits[n].values[2 * half + i % 2];
    lane_argmax = logit > lane_max ? n * kMmaN + i % 2 : lane_argmax;
    lane_max = fmaxf(lane_max, logit);
  }
  const SortKey lane_key = sort_key(lane_max, tile * kTileTokens + lane_argmax + lane_index() % kQuadLanes * 2);
  const Token argmax = index_of(quad_reduce(lane_key, Max{}));
  const float max_logit = finite_softcap(quad_reduce(lane_max, Max{}), op.softcap);

  const float sharpness = rule != nullptr ? kLog2E / rule->schedule : 0;
  const float sharpness_of_draw = rule != nullptr ? kLog2E * draw_sharpness(*rule) : 0;
  const float stored_scale = plain_exp(max_logit, sharpness);
  SoftmaxSums sums;
  // Adds a logit to the sums, and returns what is stored for it.
  const auto add = [&](float logit) {
    const float gap = finite_softcap(logit, op.softcap) - max_logit;
    const float exponential = fast_exp2(gap * sharpness);
    sums.mass += fmaf(logit, 0, exponential);  // An infinite logit makes it NaN, so that the row reports a failure.
    sums.moment = fmaf(exponential, gap, sums.moment);
    if constexpr (HasTemperature) sums.draw_mass += fast_exp2(gap * sharpness_of_draw);
    return exponential * stored_scale;
  };
  const auto add_pair = [&](int n) {
    const float first = add(logits[n].values[2 * half]);
    const float second = add(logits[n].values[2 * half + 1]);
    return to_bf16x2(first, second);
  };

  // After a transpose, each lane of a quad has a whole N tile, which is one 16-byte store.
  Bf16* tile_exps = head.softmax.exps + area(row, op.table.rows) + tile * kTileTokens;
  auto* out = reinterpret_cast<uint4*>(tile_exps) + lane_index() % kQuadLanes;
#pragma unroll
  for (int n = 0; n < kTileTokens / kMmaN; n += kQuadLanes) {
    if (n % kGranuleNTiles == 0 && n >= n_tiles) break;
    const uint4 exps = quad_transpose({add_pair(n), add_pair(n + 1), add_pair(n + 2), add_pair(n + 3)});
    if (rule != nullptr) out[n] = exps;
  }

  const SoftmaxSums total{.mass = quad_reduce(sums.mass, Sum{}),
                          .moment = quad_reduce(sums.moment, Sum{}) * sharpness / kLog2E,
                          .draw_mass = quad_reduce(has_temperature(rule) ? sums.draw_mass : sums.mass, Sum{})};
  if (rule != nullptr && lane_index() % kQuadLanes == 0)
    head.summaries[area(row, head.tiles) + tile] = {argmax, max_logit, total};
}

/// Null for a row that these kernels leave alone: padding, or one that does not fit the plain scale.
__device__ inline const Denoising* fused_rule_of(const Head& op, int segment) {
  if (segment == kPadding) return nullptr;
  const Denoising& rule = op.batch.segments[segment].denoising;
  return fits_plain_scale(op, rule) ? &rule : nullptr;
}

/// The epilogue for a warp's 16 rows. It is made before the GEMM, so that its loads are done by the time they are
/// needed.
class SoftmaxEpilogue {
 public:
  __device__ SoftmaxEpilogue(const Head& op, int first_row) : upper_row_(first_row + lane_index() / kQuadLanes) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = upper_row_ + kMmaHalfM * half;
      segments_[half] = row < op.batch.shape.canvas_rows ? op.batch.rows[row].segment : kPadding;
    }
  }

  /// `logits` are those of one tile, before the softcap.
  template <int NTiles>
  __device__ void store(const Head& op, const FusedHead& head, const Accumulator (&logits)[NTiles], int tile) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = upper_row_ + kMmaHalfM * half;
      const Denoising* rule = fused_rule_of(op, segments_[half]);
      if (__any_sync(kAllLanes, static_cast<int>(has_temperature(rule))) != 0) {
        softmax_of_row<true>(op, head, logits, half, row, rule, tile);
      } else {
        softmax_of_row<false>(op, head, logits, half, row, rule, tile);
      }
    }
  }

 private:
  int upper_row_;
  int segments_[2];
};

}  // namespace fresco::cuda
