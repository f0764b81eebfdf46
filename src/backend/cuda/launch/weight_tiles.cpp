#include "backend/cuda/launch/weight_tiles.h"

#include <algorithm>
#include <cstring>

namespace fresco::cuda {
namespace {

/// The row of the checkpoint's matrix that becomes `row` of the tiled one.
int source_row(const Matrix& matrix, const WeightRole& role, int row) {
  constexpr int kHalfRows = kWarpTileRows / 2;
  const int half = row % kWarpTileRows / kHalfRows;
  const int row_in_half = row % kHalfRows;
  if (!role.gated) return row / kWarpTileRows * kWarpTileRows + 2 * row_in_half + half;

  // In the checkpoint, an expert's gate rows come before all of its up rows.
  const int expert_rows = matrix.rows() / std::max(role.experts, 1);
  const int first_of_expert = row - row % expert_rows;
  const int output = row % expert_rows / kWarpTileRows * kHalfRows + row_in_half;
  return first_of_expert + half * expert_rows / 2 + output;
}

/// A lane reads its 16 columns of bf16 with two loads. Odd rows store the two halves exchanged, which avoids bank
/// conflicts with the even rows.
void exchange_halves(std::span<std::uint8_t> codes) {
  constexpr std::size_t kLoadBytes = 16;
  for (std::size_t at = 0; at < codes.size(); at += 2 * kLoadBytes) {
    std::swap_ranges(&codes[at], &codes[at + kLoadBytes], &codes[at + kLoadBytes]);
  }
}

}  // namespace

void write_block_tile(const Matrix& matrix, const WeightRole& role, int block_tile, std::byte* k_tiles,
                      float* row_scales) {
  const Encoding encoding = matrix.encoding();
  const int code_bytes = encoding.code_bytes(kKTileColumns);
  const int group_bytes = encoding.group_bytes(kKTileColumns);
  EncodedRow source;
  for (int row = 0; row < kBlockTileRows; ++row) {
    matrix.read(source_row(matrix, role, block_tile * kBlockTileRows + row), source);
    if (encoding == kBf16 && row % 2 == 1) exchange_halves(source.codes);
    for (int k_tile = 0; k_tile < matrix.columns() / kKTileColumns; ++k_tile) {
      std::byte* codes = k_tiles + area(k_tile, k_tile_bytes(encoding));
      std::byte* group_scales = codes + k_tile_code_bytes(encoding);
      std::memcpy(codes + area(row, code_bytes), &source.codes[area(k_tile, code_bytes)], code_bytes);
      source.store_groups(k_tile * kKTileColumns, kKTileColumns, group_scales + area(row, group_bytes));
    }
    if (encoding.has_row_scale()) row_scales[row] = source.row_scale;
  }
}

}  // namespace fresco::cuda
