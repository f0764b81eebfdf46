// How the weights of fresco's own GEMMs lie in memory, on every card.
//
// A matrix has one row for each output channel, and its columns are the GEMM's K dimension.
//
//                 64 columns
//                +----------+----------+-- ... --+
//   block tile 0 | K tile 0 | K tile 1 |         |  128 rows, which are 8 warp tiles of 16 rows
//                +----------+----------+-- ... --+
//   block tile 1 |          |          |         |
//                +----------+----------+-- ... --+
//
// A K tile holds its rows' codes, and then the scales of their quantisation groups. The K tiles of a block tile follow
// each other, so a thread block streams one contiguous range. If the encoding has a scale for each row, those come
// after the last block tile.
//
// In a warp tile, lane `4 g + t` dequantises columns `16 t` to `16 t + 15` of rows `g` and `g + 8`. Those 16 columns
// are neighbours in the checkpoint too, and share one scale at every group size. Tensor cores expect the columns in
// another order, so the activations are permuted to match (see device/pack_tokens.cuh).
#pragma once

#include "backend/backend.h"

namespace fresco::cuda {

inline constexpr int kBlockTileRows = 128;
inline constexpr int kWarpTileRows = 16;
inline constexpr int kWarpTilesPerBlockTile = kBlockTileRows / kWarpTileRows;
inline constexpr int kKTileColumns = 64;

constexpr int k_tile_code_bytes(Encoding encoding) { return kBlockTileRows * encoding.code_bytes(kKTileColumns); }
constexpr int k_tile_bytes(Encoding encoding) {
  return k_tile_code_bytes(encoding) + kBlockTileRows * encoding.group_bytes(kKTileColumns);
}

/// The scale of each row, or null if the encoding has none. They end the matrix, whether it is tiled or not.
inline const float* row_scales_of(const WeightView& weight) {
  if (!weight.encoding.has_row_scale()) return nullptr;
  const std::byte* end = weight.data + area(weight.rows, weight.encoding.row_bytes(weight.columns));
  return reinterpret_cast<const float*>(end) - weight.rows;
}

/// Writes one block tile of the matrix to `k_tiles`, and its rows' scales, if it has any, to `row_scales`.
///
/// The rows are reordered for the epilogue. The two rows of a lane become two neighbouring outputs, which it stores
/// together. In a gated matrix they become the gate and the up projection of one output, which it multiplies.
void write_block_tile(const Matrix& matrix, const WeightRole& role, int block_tile, std::byte* k_tiles,
                      float* row_scales);

}  // namespace fresco::cuda
