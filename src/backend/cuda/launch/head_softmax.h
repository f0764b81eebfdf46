// What the head's kernels hand to self-conditioning, which multiplies each row's softmax by the embedding table.
//
// A softmax usually subtracts the row's largest logit, which takes a pass over the whole row first. The softcap bounds
// the logits, so `exp(logit / schedule)` mostly stays within bf16's range without that. These exponentials are said to
// be on the plain scale. Any part of a row can compute them by itself, so the head needs only one pass.
#pragma once

#include "backend/cuda/launch/queue.h"
#include "backend/operations.h"
#include "backend/rules.h"

namespace fresco::cuda {

/// A token's probability is its entry in `exps` times its row's normaliser.
struct HeadSoftmax {
  Bf16* exps;          ///< [canvas row][vocabulary]
  float* normalisers;  ///< [canvas row]
};

/// Whether a canvas's exponentials fit the plain scale. Each canvas decides for itself, whatever shares its pass.
FRESCO_HOST_DEVICE inline bool fits_plain_scale(const Head& op, const Denoising& rule) {
  return !is_cold(rule) && op.softcap <= kLargestPlainSoftcap;
}

inline bool any_fits_plain_scale(const Head& op) {
  return op.batch.shape.has_warm_canvas && op.softcap <= kLargestPlainSoftcap;
}
inline bool all_fit_plain_scale(const Head& op) { return any_fits_plain_scale(op) && !op.batch.shape.has_cold_canvas; }

inline constexpr int kSectorBytes = 32;

/// What the epilogue learns about one tile of one row. It is padded to a whole sector of L2, because a partial write
/// would have to read the sector first.
struct alignas(kSectorBytes) TileSummary {
  Token argmax;
  float max_logit;
  SoftmaxSums sums;  ///< Relative to the tile's own maximum.
  std::array<float, 3> padding;
};
static_assert(sizeof(TileSummary) == kSectorBytes);

/// What a GEMM with the softmax in its epilogue leaves. Its logits never leave the registers.
struct FusedHead {
  int tile_tokens;  ///< The vocabulary is cut into tiles, of as many tokens as one warp holds.
  int tiles;
  TileSummary* summaries;  ///< [row][tile]
  HeadSoftmax softmax;

  static FusedHead of(Queue& queue, const Head& op, const HeadSoftmax& softmax, int tile_tokens) {
    const int tiles = ceil_div(op.table.rows, tile_tokens);
    return {tile_tokens, tiles, queue.scratch<TileSummary>(area(op.batch.shape.canvas_rows, tiles)), softmax};
  }
};

}  // namespace fresco::cuda
