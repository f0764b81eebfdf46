// The operations that only the vision tower has. They work on one picture, whose size lies in the backend's memory, so
// that pictures of many shapes share a graph. Rows past its patches are padding.
#pragma once

#include <cstdint>

#include "backend/operations.h"

namespace fresco {

inline constexpr int kPatchValues = kPatchPixels * kPatchPixels * 3;

/// Row `r` of the tower is the patch at `(r % columns, r / columns)`.
struct PatchGrid {
  int columns;
  int rows;

  [[nodiscard]] FRESCO_HOST_DEVICE int patches() const { return columns * rows; }

  /// Where value `index` of a patch, counted as (row, column, channel), lies among the picture's bytes.
  [[nodiscard]] FRESCO_HOST_DEVICE std::size_t pixel_offset(int patch, int index) const {
    constexpr int kLine = kPatchValues / kPatchPixels;
    return area(patch / columns * kPatchPixels + index / kLine, columns * kLine) + area(patch % columns, kLine) +
           index % kLine;
  }

  /// Patch `index` of the `side * side` that are pooled into soft token `token`.
  [[nodiscard]] FRESCO_HOST_DEVICE int pooled_patch(int token, int index, int side) const {
    const int across = columns / side;
    return (token / across * side + index / side) * columns + token % across * side + index % side;
  }
};

/// How one channel of a head is rotated: the first half of a head turns by the patch's column and the second by its
/// row, each like a head of its own.
struct PatchTurn {
  static constexpr int kPairs = kPatchHeadSize / 4;  ///< In each half.

  int partner;
  int frequency;
  int position;  ///< Negated for the first of a pair: `out = own * cos + partner * sin` then holds for both.

  FRESCO_HOST_DEVICE PatchTurn(const PatchGrid& grid, int patch, int channel)
      : partner(channel / kPairs % 2 == 0 ? channel + kPairs : channel - kPairs),
        frequency(channel % kPairs),
        position((channel < 2 * kPairs ? patch % grid.columns : patch / grid.columns) * (partner > channel ? -1 : 1)) {}
};

/// Cuts 8-bit RGB into patches with values from -1 to 1, and looks up each one's position embedding.
struct CutPatches {
  int rows;
  const PatchGrid* grid;
  const std::uint8_t* pixels;
  WeightView position_table;  ///< Those for columns, then as many for rows.
  Bf16* patches;              ///< [rows][kPatchValues]
  float* positions;           ///< [rows][hidden]
};

/// Norms each head, rotates queries and keys, and lets every patch attend to all. Scores are not scaled.
struct PatchAttention {
  int rows;
  const PatchGrid* grid;
  int heads;
  const float* qkv;  ///< [rows][queries, keys, values]
  const float* query_norm;
  const float* key_norm;
  const float* frequencies;  ///< [PatchTurn::kPairs]
  float epsilon;
  Bf16* out;  ///< [rows][heads][kPatchHeadSize]
};

/// `(scale * the mean of side * side patches - bias) * gain`.
struct PoolPatches {
  int tokens;  ///< With padding.
  const PatchGrid* grid;
  int side;
  int width;
  const float* in;
  float scale;
  const float* bias;
  const float* norm_weight;
  float* out;  ///< [tokens][width]
};

}  // namespace fresco
