#pragma once

#include <algorithm>

#include "checkpoint/config.h"

namespace fresco {

struct Slice {
  int first = 0;
  int count = 0;
};

/// The part of each layer that one tensor-parallel rank holds. Attention is split by head, the experts by index, and
/// the dense MLP by its intermediate channels. Every rank has a copy of all other weights.
struct Shard {
  int rank = 0;
  int ranks = 1;

  /// This rank's equal part of `count` heads or experts.
  [[nodiscard]] Slice of(int count) const { return {rank * (count / ranks), count / ranks}; }

  /// If there are fewer KV heads than ranks, several ranks hold the same head.
  [[nodiscard]] Slice kv_heads(const AttentionConfig& attention) const {
    return {rank * attention.kv_heads / ranks, std::max(attention.kv_heads / ranks, 1)};
  }

  /// The channels are split at multiples of 64, so that no quantisation group is cut. The first ranks get the most, and
  /// the last ranks may get none.
  [[nodiscard]] Slice mlp_channels(int width) const;
};

/// Throws an `Error` if the model cannot be split over this many ranks. The message lists the counts that work.
void check_ranks(const Config& config, int ranks);

}  // namespace fresco
