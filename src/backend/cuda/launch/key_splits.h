// Split-KV attention, as in flash decoding. A canvas has too few queries to fill the card, so its keys are split among
// blocks too. Each block then leaves a partial result, and a second kernel combines them.
#pragma once

#include <vector_types.h>

#include <algorithm>

#include "backend/cuda/launch/queue.h"

namespace fresco::cuda {

/// With one split there are no partial results: attention writes its output itself.
struct KeySplits {
  int count;
  /// [row][head][split][channel]: each split's normalised output. It is fp16, because a mean of normed values is small
  /// enough for that, and keeps more bits than in bf16.
  std::uint16_t* outputs;
  float2* softmax;  ///< [row][head][split]: the largest score, and the softmax's denominator relative to it.
};

/// Chooses as many splits as give each SM one block. `blocks` is how many there are without splitting.
inline KeySplits plan_key_splits(Queue& queue, const Attention& op, int blocks) {
  constexpr int kMaxSplits = 16;
  KeySplits splits{.count = std::clamp(queue.sm_count() / blocks, 1, kMaxSplits)};
  if (splits.count > 1) {
    const int results = op.batch.shape.rows * op.heads * splits.count;
    splits.outputs = queue.scratch<std::uint16_t>(area(results, op.head_size));
    splits.softmax = queue.scratch<float2>(results);
  }
  return splits;
}

}  // namespace fresco::cuda
