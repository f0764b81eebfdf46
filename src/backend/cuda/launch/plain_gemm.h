// A GEMM with a row-major bf16 matrix of any shape. The embedding table must lie so, because its rows are also looked
// up, and so do the vision tower's matrices.
#pragma once

#include <algorithm>

#include "backend/operations.h"

namespace fresco::cuda {

/// Each architecture's kernel gives a block a tile of this size.
inline constexpr int kPlainTileRows = 128;
inline constexpr int kPlainTileOutputs = 256;

/// Some rows of a batch, which only the device knows.
struct RowList {
  int* count = nullptr;
  int* rows = nullptr;    ///< In any order.
  int* places = nullptr;  ///< [row of the batch]: its index in `rows`, or `kUnlisted`.

  static constexpr int kUnlisted = -1;
};

struct PlainGemm {
  int rows;
  const Bf16* in;
  WeightView weight;
  Bf16* out = nullptr;
  float* float_out = nullptr;  ///< [split][rows][outputs]. If set, it takes the result instead.
  /// Whether it is `out = in weight`, a weighted sum of the matrix's rows. Otherwise it is `out = in weightᵀ`.
  bool sums_rows = false;
  int splits = 1;  ///< The depth is cut into this many parts, and each has a result of its own.
  /// If set, only these rows are multiplied, and each result lies at its row's place in the list. Hopper's kernel takes
  /// none.
  RowList listed{};

  [[nodiscard]] FRESCO_HOST_DEVICE int outputs() const { return sums_rows ? weight.columns : weight.rows; }
  [[nodiscard]] FRESCO_HOST_DEVICE int depth() const { return sums_rows ? weight.rows : weight.columns; }
  [[nodiscard]] FRESCO_HOST_DEVICE int output_tiles() const { return ceil_div(outputs(), kPlainTileOutputs); }
  /// The first K tile of a split, where a K tile has `columns` columns.
  [[nodiscard]] FRESCO_HOST_DEVICE int first_k_tile(int split, int columns) const {
    return ceil_div(depth(), columns) * split / splits;
  }
};

inline constexpr int kMaxPlainSplits = 16;

/// The splits with which so many tiles of rows fill the card. They must not depend on the batch.
inline int splits_for_summing_rows(const WeightView& weight, int row_tiles, int sm_count) {
  constexpr int kLeastDepth = 1024;
  const int blocks = row_tiles * ceil_div(weight.columns, kPlainTileOutputs);
  return std::clamp(std::min(sm_count / blocks, weight.rows / kLeastDepth), 1, kMaxPlainSplits);
}

}  // namespace fresco::cuda
