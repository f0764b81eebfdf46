#include "backend/cuda/launch/weight_tiles.h"

#include <algorithm>
#include <cstring>

namespace fresco::cuda {
namespace {

int source_row(const Matrix& matrix, const WeightRole& role, int row) {
  const int strip = row / kStripRows;
  const int half = row % kStripRows / 8;
  if (!role.gated) return strip * kStripRows + 2 * (row % 8) + half;
  const int expert_rows = matrix.rows() / std::max(role.experts, 1);
  return row - row % expert_rows + half * expert_rows / 2 + row % expert_rows / kStripRows * 8 + row % 8;
}

/// A lane reads its 32 bytes of bf16 in two halves. Odd rows keep them exchanged, and so meet other banks.
void exchange_halves(std::span<std::uint8_t> codes) {
  for (std::size_t at = 0; at < codes.size(); at += 32) std::swap_ranges(&codes[at], &codes[at + 16], &codes[at + 16]);
}

}  // namespace

void write_band(const Matrix& matrix, const WeightRole& role, int band, std::byte* tiles, float* row_scales) {
  const Encoding encoding = matrix.encoding();
  const int code_bytes = encoding.code_bytes(kTileColumns);
  const int group_bytes = encoding.group_bytes(kTileColumns);
  EncodedRow source;
  for (int row = 0; row < kBandRows; ++row) {
    matrix.read(source_row(matrix, role, band * kBandRows + row), source);
    if (encoding == kBf16 && row % 2 == 1) exchange_halves(source.codes);
    for (int index = 0; index < matrix.columns() / kTileColumns; ++index) {
      std::byte* tile = tiles + area(index, tile_bytes(encoding));
      std::memcpy(tile + area(row, code_bytes), &source.codes[area(index, code_bytes)], code_bytes);
      source.store_groups(index * kTileColumns, kTileColumns,
                          tile + tile_code_bytes(encoding) + area(row, group_bytes));
    }
    if (encoding.has_row_scale()) row_scales[row] = source.row_scale;
  }
}

}  // namespace fresco::cuda
