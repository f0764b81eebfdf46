// How fresco's own products keep weights, on every card.
//
// A matrix is cut into bands of 128 rows, and a band into tiles of 64 columns. A tile is its rows' codes, then their
// groups' scales. A band's tiles follow each other, so whoever multiplies it streams one range of memory. After the
// last band come the rows' scales, if there are any.
//
// A warp takes a strip of 16 rows. Lane `4 g + t` decodes columns `16 t` to `16 t + 15` of rows `g` and `g + 8`: these
// lie side by side as in the checkpoint and share one scale, whatever the group size. Tensor cores deal a row's
// columns out to lanes in another order, so the activations are permuted to match (see operand.cuh).
#pragma once

#include "backend/backend.h"

namespace fresco::cuda {

inline constexpr int kBandRows = 128;
inline constexpr int kStripRows = 16;
inline constexpr int kTileColumns = 64;

constexpr int tile_code_bytes(Encoding encoding) { return kBandRows * encoding.code_bytes(kTileColumns); }
constexpr int tile_bytes(Encoding encoding) {
  return tile_code_bytes(encoding) + kBandRows * encoding.group_bytes(kTileColumns);
}

/// Null if it has none. A matrix that is not tiled keeps them at its end too.
inline const float* row_scales_of(const WeightView& weight) {
  if (!weight.encoding.has_row_scale()) return nullptr;
  return reinterpret_cast<const float*>(weight.data + area(weight.rows, weight.encoding.row_bytes(weight.columns))) -
         weight.rows;
}

/// Writes one band of the matrix, and its rows' scales if it has any. A lane's two rows become neighbouring outputs, or
/// the gate and the up of one.
void write_band(const Matrix& matrix, const WeightRole& role, int band, std::byte* tiles, float* row_scales);

}  // namespace fresco::cuda
