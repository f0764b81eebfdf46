#pragma once

#include "checkpoint/config.h"

namespace fresco {

struct Slice {
  int first = 0;
  int count = 0;
};

/// What one rank holds of each layer. Attention is split by head, the experts by index, and the dense MLP by its middle
/// channels; all else is copied.
struct Shard {
  int rank = 0;
  int ranks = 1;

  [[nodiscard]] Slice of(int count) const { return {rank * (count / ranks), count / ranks}; }

  /// With fewer heads than ranks, each is copied.
  [[nodiscard]] Slice kv_heads(const AttentionConfig& attention) const {
    return {rank * attention.kv_heads / ranks, std::max(attention.kv_heads / ranks, 1)};
  }

  /// Cut at multiples of 64, which no encoding's groups cross. The first ranks have the most, and the last may have
  /// none.
  [[nodiscard]] Slice mlp_channels(int width) const;
};

/// Throws an `Error` with the counts that work, if this one does not.
void check_ranks(const Config& config, int ranks);

}  // namespace fresco
