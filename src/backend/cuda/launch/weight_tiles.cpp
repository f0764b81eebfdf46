#include "backend/cuda/launch/weight_tiles.h"

#include <array>
#include <cstring>
#include <stdexcept>

namespace fresco::cuda {
namespace {

/// The row of the checkpoint's matrix that becomes `row` of the tiled one.
int source_row(const Matrix& matrix, const WeightRole& role, int row) {
  if (role.use != WeightRole::Use::gate_up) return row;
  // In the checkpoint, an expert's gate rows come before all of its up rows.
  const int expert_rows = matrix.rows() / role.experts;
  const int in_expert = row % expert_rows;
  return row - in_expert + in_expert % 2 * (expert_rows / 2) + in_expert / 2;
}

/// Takes the eight codes at `from`, and gives each lane of a quad its two: one in each half of a word.
template <int Bits>
std::array<std::uint32_t, kQuadLanes> deal_codes(const std::uint8_t* from) {
  std::array<std::uint32_t, kQuadLanes> pairs{};
  constexpr std::uint32_t kMask = (1U << Bits) - 1;
  std::uint64_t codes = 0;
  std::memcpy(&codes, from, Bits);
#pragma GCC unroll 4
  for (int lane = 0; lane < kQuadLanes; ++lane) {
    const auto two = static_cast<std::uint32_t>(codes >> (2 * lane * Bits));
    pairs[lane] = (two & kMask) | ((two >> Bits) & kMask) << kHalfBits;
  }
  return pairs;
}

/// Writes the words of one quad, from the codes that its two rows have in a K tile.
template <int Bits>
void write_quad(const std::array<const std::uint8_t*, 2>& rows, int quad, std::byte* warp_tile) {
  std::array<std::array<std::uint32_t, Bits>, kQuadLanes> words{};
#pragma GCC unroll 16
  for (int index = 0; index < kLaneRegisters; ++index) {
    const int word = index * Bits / kHalfBits;
    const int shift = index * Bits % kHalfBits;
    const int fitting_bits = std::min(Bits, kHalfBits - shift);
    const std::uint32_t fitting = ((1U << fitting_bits) - 1) * kBothHalves;
    const auto pairs = deal_codes<Bits>(rows[index % 2] + area(index / 2, Bits));
#pragma GCC unroll 4
    for (int lane = 0; lane < kQuadLanes; ++lane) {
      words[lane][word] |= (pairs[lane] & fitting) << shift;
      if (fitting_bits < Bits) words[lane][word + 1] |= (pairs[lane] & ~fitting) >> fitting_bits;
    }
  }
  auto* out = reinterpret_cast<std::uint32_t*>(warp_tile);
  for (int lane = 0; lane < kQuadLanes; ++lane) {
#pragma GCC unroll 16
    for (int word = 0; word < Bits; ++word) out[word_index(Bits, quad * kQuadLanes + lane, word)] = words[lane][word];
  }
}

/// The same for weights that are not dequantised. A lane's second row lies half a warp tile below its first.
void write_swizzled_rows(const std::array<const std::uint8_t*, 2>& rows, int quad, std::byte* warp_tile) {
  for (int half = 0; half < 2; ++half) {
    for (int chunk = 0; chunk < kKTileTokenBytes / kChunkBytes; ++chunk) {
      std::memcpy(warp_tile + swizzled_offset(quad + half * kWarpTileRows / 2, chunk),
                  rows[half] + area(chunk, kChunkBytes), kChunkBytes);
    }
  }
}

auto quad_writer(int bits) {
  switch (bits) {
    case 3:
      return write_quad<3>;
    case 4:
      return write_quad<4>;
    case 8:
      return write_quad<8>;
    default:
      return write_swizzled_rows;
  }
}

}  // namespace

Format format_of(const WeightView& weight) {
  switch (weight.encoding.kind) {
    case Encoding::Kind::bf16:
      return Format::bf16;
    case Encoding::Kind::fp8:
      return weight.takes_fp8 ? Format::fp8 : Format::fp8_as_bf16;
    case Encoding::Kind::nvfp4:
      return Format::nvfp4;
    case Encoding::Kind::affine:
      for (const Format format : {Format::affine3, Format::affine4, Format::affine8}) {
        if (code_bits(format) == weight.encoding.bits) return format;
      }
      break;
  }
  throw std::logic_error("no CUDA kernel reads this encoding");
}

void write_block_tile(const Matrix& matrix, const WeightRole& role, const WeightView& layout, int block_tile,
                      std::byte* k_tiles, float* row_scales) {
  const int bits = code_bits(format_of(layout));
  const int columns = k_tile_columns(layout.takes_fp8);
  const int code_bytes = layout.encoding.code_bytes(columns);
  const int group_bytes = layout.encoding.group_bytes(columns);
  const int tile_bytes = k_tile_bytes(layout);
  const auto write = quad_writer(bits);
  std::array<EncodedRow, 2> rows;
  for (int first_row = 0; first_row < kBlockTileRows; first_row += 2) {
    for (int half = 0; half < 2; ++half) {
      matrix.read(source_row(matrix, role, block_tile * kBlockTileRows + first_row + half), rows[half]);
      if (layout.encoding.has_row_scale()) row_scales[first_row + half] = rows[half].row_scale;
    }
    for (int k_tile = 0; k_tile < matrix.columns() / columns; ++k_tile) {
      std::byte* tile = k_tiles + area(k_tile, tile_bytes);
      const std::size_t first_code = area(k_tile, code_bytes);
      std::byte* warp_tile = tile + area(first_row / kWarpTileRows, warp_tile_bytes(bits));
      write({&rows[0].codes[first_code], &rows[1].codes[first_code]}, first_row % kWarpTileRows / 2, warp_tile);
      for (int half = 0; half < 2 && group_bytes > 0; ++half) {
        rows[half].store_groups(k_tile * columns, columns,
                                tile + k_tile_code_bytes(bits) + area(first_row + half, group_bytes));
      }
    }
  }
}

}  // namespace fresco::cuda
