// The operations that only the vision tower has. They work on one image, with one row for each patch; further rows are
// padding. They read the image's size from device memory, so that images of many shapes share a recorded graph.
#pragma once

#include <cstdint>

#include "backend/operations.h"

namespace fresco {

/// Three colour values for each pixel of a patch.
inline constexpr int kPatchValues = kPatchPixels * kPatchPixels * 3;

/// Row `r` of the tower is the patch at `(r % columns, r / columns)`.
struct PatchGrid {
  int columns;
  int rows;

  [[nodiscard]] FRESCO_HOST_DEVICE int patches() const { return columns * rows; }

  /// Where value `index` of a patch, counted as (row, column, channel), lies among the image's bytes.
  [[nodiscard]] FRESCO_HOST_DEVICE std::size_t pixel_offset(int patch, int index) const {
    constexpr int kPatchLineBytes = kPatchValues / kPatchPixels;
    const int image_line = patch / columns * kPatchPixels + index / kPatchLineBytes;
    const std::size_t line_start = area(image_line, columns * kPatchLineBytes);
    return line_start + area(patch % columns, kPatchLineBytes) + index % kPatchLineBytes;
  }

  /// Patch `index` of the `side * side` that are pooled into soft token `token`.
  [[nodiscard]] FRESCO_HOST_DEVICE int pooled_patch(int token, int index, int side) const {
    const int tokens_across = columns / side;
    const int row = token / tokens_across * side + index / side;
    const int column = token % tokens_across * side + index % side;
    return row * columns + column;
  }
};

/// Two-dimensional RoPE for one channel of a head. The first half of a head is rotated by the patch's column and the
/// second half by its row, each as if it were a head of its own.
struct PatchTurn {
  static constexpr int kPairs = kPatchHeadSize / 4;  ///< The channel pairs in each half.

  int partner;    ///< The other channel of the pair.
  int frequency;  ///< An index into the table of frequencies.
  int position;   ///< It is negated for the first of a pair, so that `out = own * cos + partner * sin` holds for both.

  FRESCO_HOST_DEVICE PatchTurn(const PatchGrid& grid, int patch, int channel)
      : partner(channel / kPairs % 2 == 0 ? channel + kPairs : channel - kPairs),
        frequency(channel % kPairs),
        position(channel < 2 * kPairs ? patch % grid.columns : patch / grid.columns) {
    position *= partner > channel ? -1 : 1;
  }
};

/// Cuts 8-bit RGB into patches with values from -1 to 1, and looks up each one's position embedding.
struct CutPatches {
  int rows;
  const PatchGrid* grid;
  const std::uint8_t* pixels;
  WeightView position_table;  ///< The embeddings of columns, then as many of rows.
  Bf16* patches;              ///< [rows][kPatchValues]
  float* positions;           ///< [rows][hidden]
};

/// Applies RMSNorm to each head and RoPE to queries and keys, and lets every patch attend to all patches. Scores are
/// not divided by the square root of the head size.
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

/// Pools each square of `side * side` patches into one row: `(scale * mean - bias) * norm_weight`.
struct PoolPatches {
  int tokens;  ///< This includes padding.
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
