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

constexpr int kBf16Columns = k_tile_columns(/*takes_fp8=*/false);

template <int Bits>
using LaneWords = std::array<std::uint32_t, Bits>;
using RowPair = std::array<const std::uint8_t*, 2>;

/// The words of one lane of a quad, from the codes that the quad's two rows have in a K tile. A code has `CodeBits`
/// bits in its row, and takes `Bits` in its stream.
template <int FieldBits, int Bits, int CodeBits = Bits>
LaneWords<Bits> lane_words(const RowPair& rows, int lane) {
  constexpr int kFields = 32 / FieldBits;
  constexpr std::uint32_t kEachField = UINT32_MAX / ((1U << FieldBits) - 1);
  LaneWords<Bits> words{};
#pragma GCC unroll 16
  for (int index = 0; index < 2 * kBf16Columns / (kQuadLanes * kFields); ++index) {
    const int column = (index / 2 * kQuadLanes + lane) * kFields;
    std::uint64_t eight_codes = 0;
    std::memcpy(&eight_codes, rows[index % 2] + area(column / 8, CodeBits), CodeBits);
    std::uint32_t fields = 0;
#pragma GCC unroll 4
    for (int field = 0; field < kFields; ++field) {
      const std::uint32_t code = eight_codes >> ((column % 8 + field) * CodeBits) & ((1U << CodeBits) - 1);
      fields |= code << (field * FieldBits);
    }
    if (FieldBits == kByteBits && Bits == CodeBits) fields ^= kEachField << (Bits - 1);

    const int word = index * Bits / FieldBits;
    const int shift = index * Bits % FieldBits;
    const int fitting_bits = std::min(Bits, FieldBits - shift);
    const std::uint32_t fitting = ((1U << fitting_bits) - 1) * kEachField;
    words[word] |= (fields & fitting) << shift;
    if (fitting_bits < Bits) words[word + 1] |= (fields & ~fitting) >> fitting_bits;
  }
  return words;
}

template <int FieldBits>
LaneWords<4> table_words(const RowPair& rows, int lane) {
  const LaneWords<8> bytes = lane_words<FieldBits, 8, 4>(rows, lane);
  LaneWords<4> words{};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const std::uint32_t closed_up = bytes[i] | bytes[i] >> 4U;  // Its bytes 0 and 2 have two codes each.
    words[i / 2] |= ((closed_up & 0xFFU) | (closed_up >> 8U & 0xFF00U)) << (i % 2 * kHalfBits);
  }
  return words;
}

template <auto WordsOf>
void write_quad(const RowPair& rows, int quad, std::byte* warp_tile) {
  auto* out = reinterpret_cast<std::uint32_t*>(warp_tile);
#pragma GCC unroll 4
  for (int lane = 0; lane < kQuadLanes; ++lane) {
    const auto words = WordsOf(rows, lane);
    const auto bits = static_cast<int>(words.size());
    for (int word = 0; word < bits; ++word) out[word_index(bits, quad * kQuadLanes + lane, word)] = words[word];
  }
}

/// The same for weights that are not dequantised. A lane's second row lies half a warp tile below its first.
void write_swizzled_rows(const RowPair& rows, int quad, std::byte* warp_tile) {
  for (int half = 0; half < 2; ++half) {
    for (int chunk = 0; chunk < kKTileTokenBytes / kChunkBytes; ++chunk) {
      std::memcpy(warp_tile + swizzled_offset(quad + half * kWarpTileRows / 2, chunk),
                  rows[half] + area(chunk, kChunkBytes), kChunkBytes);
    }
  }
}

template <int FieldBits>
auto quad_writer(Format format) {
  return with_format(format, []<Format F>() {
    if constexpr (!needs_dequantising(F)) {
      return &write_swizzled_rows;
    } else if constexpr (F == Format::table4) {
      return &write_quad<table_words<FieldBits>>;
    } else {
      return &write_quad<lane_words<FieldBits, code_bits(F)>>;
    }
  });
}

}  // namespace

Format format_of(const WeightView& weight) {
  switch (weight.encoding.kind) {
    case Encoding::Kind::bf16:
      return Format::bf16;
    case Encoding::Kind::fp8:
      return weight.takes_fp8 ? Format::fp8 : Format::fp8_as_bf16;
    case Encoding::Kind::table:
      return weight.encoding == kNvfp4 ? Format::nvfp4 : Format::table4;
    case Encoding::Kind::affine:
    case Encoding::Kind::centred:
      for (const Format format :
           {Format::integer3, Format::integer4, Format::integer5, Format::integer6, Format::integer8}) {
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
  const auto write = (layout.multiplies_int8 ? quad_writer<kByteBits> : quad_writer<kHalfBits>)(format_of(layout));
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
