// How the text model's matrices lie in memory, on every card.
//
// A matrix has one row for each output channel, and its columns are the GEMM's K dimension.
//
//                +----------+----------+-- ... --+
//   block tile 0 | K tile 0 | K tile 1 |         |  128 rows, which are 8 warp tiles of 16 rows
//                +----------+----------+-- ... --+
//   block tile 1 |          |          |         |
//                +----------+----------+-- ... --+
//
// A K tile has 64 columns, or 128 if the tokens are e4m3. It holds its warp tiles' codes, and then its rows' group
// scales. The K tiles of a block tile follow each other, so a thread block streams one contiguous range. If the
// encoding has a scale for each row, those come after the last block tile.
//
// Weights that the tensor cores multiply as they are, in bf16 or e4m3, lie as rows of 128 bytes in Hopper's swizzle.
//
// Other codes are unpacked in registers. They lie in the order of the tensor cores' A operand, so the activations need
// no reordering. A register of that operand has two fields for bf16, or four for int8, and takes as many neighbouring
// codes. The first codes of all of a lane's registers form a stream of bits through the first fields of its words, the
// second codes through the second fields, and so on. One mask therefore picks a whole register. For int8, an integer
// code is signed: it counts from the middle code.
//
// A table's codes lie as codes of 8 bits would, but with a nibble for each byte. Looking up half a word therefore gives
// one word of 8-bit codes.
//
// Either way, the lanes of quad `g` get the warp tile's rows `2 g` and `2 g + 1`. In a gated matrix, those are the gate
// and the up projection of one output.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/launch/architecture.h"

namespace fresco::cuda {

inline constexpr int kBlockTileRows = 128;
inline constexpr int kWarpTileRows = 16;
inline constexpr int kWarpTilesPerBlockTile = kBlockTileRows / kWarpTileRows;
inline constexpr int kKTileTokenBytes = 128;  ///< In bf16 or e4m3.
inline constexpr int kLaneRegisters = 16;
inline constexpr int kByteBits = 8;
inline constexpr int kHalfBits = 16;
/// Multiplying a 16-bit pattern by this repeats it in both halves of a word.
inline constexpr std::uint32_t kBothHalves = 0x10001;

/// How the weights are encoded. The tensor cores multiply codes with group scales as bf16, or as int8 if the matrix
/// says so.
enum class Format : std::uint8_t {
  bf16,
  fp8,          ///< Weights and tokens are both e4m3.
  fp8_as_bf16,  ///< The e4m3 weights are widened, and the tokens stay bf16.
  // Integer codes of so many bits, affine or centred.
  integer3,
  integer4,
  integer5,
  integer6,
  integer8,
  table4,
  nvfp4,  ///< Its codes become bf16 without a lookup. They lie as integer codes do.
};

Format format_of(const WeightView& weight);

/// Calls `visit.operator()<format>()`, so that code can be compiled for each format.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visit>
[[gnu::always_inline]] FRESCO_HOST_DEVICE inline auto with_format(Format format, Visit visit) {
  switch (format) {
    case Format::fp8:
      return visit.template operator()<Format::fp8>();
    case Format::fp8_as_bf16:
      return visit.template operator()<Format::fp8_as_bf16>();
    case Format::integer3:
      return visit.template operator()<Format::integer3>();
    case Format::integer4:
      return visit.template operator()<Format::integer4>();
    case Format::integer5:
      return visit.template operator()<Format::integer5>();
    case Format::integer6:
      return visit.template operator()<Format::integer6>();
    case Format::integer8:
      return visit.template operator()<Format::integer8>();
    case Format::table4:
      return visit.template operator()<Format::table4>();
    case Format::nvfp4:
      return visit.template operator()<Format::nvfp4>();
    case Format::bf16:
      break;
  }
  return visit.template operator()<Format::bf16>();
}

constexpr bool needs_dequantising(Format format) { return format != Format::bf16 && format != Format::fp8; }

constexpr bool is_integer(Format format) { return format >= Format::integer3 && format <= Format::integer8; }
constexpr bool may_be_centred(Format format) { return format == Format::integer3 || format == Format::integer6; }

/// The bits of one code, which is also the number of a lane's words. In `fp8`, two bytes count as one code.
constexpr int code_bits(Format format) {
  switch (format) {
    case Format::integer3:
      return 3;
    case Format::integer4:
    case Format::table4:
    case Format::nvfp4:
      return 4;
    case Format::integer5:
      return 5;
    case Format::integer6:
      return 6;
    case Format::fp8_as_bf16:
    case Format::integer8:
      return 8;
    case Format::fp8:
    case Format::bf16:
      return 16;
  }
  __builtin_unreachable();
}

/// Where a chunk of 16 bytes lies among rows of 128 bytes, in Hopper's swizzle. That also suits ldmatrix.
constexpr int swizzled_offset(int row, int chunk) { return row * kKTileTokenBytes + (chunk ^ (row & 7)) * 16; }

/// Where a lane's word lies among those of its warp tile. A lane loads four words at once if it has a multiple of four.
constexpr int word_index(int bits, int lane, int word) {
  const int load_words = bits % 4 == 0 ? 4 : 1;
  return (word / load_words * kWarpSize + lane) * load_words + word % load_words;
}

constexpr int warp_tile_bytes(int bits) { return bits * kWarpSize * int{sizeof(std::uint32_t)}; }
constexpr int k_tile_code_bytes(int bits) { return kWarpTilesPerBlockTile * warp_tile_bytes(bits); }

constexpr int k_tile_columns(bool takes_fp8) { return kKTileTokenBytes / (takes_fp8 ? 1 : int{sizeof(Bf16)}); }

inline int k_tile_bytes(const WeightView& weight) {
  const int columns = k_tile_columns(weight.takes_fp8);
  return kBlockTileRows * (weight.encoding.code_bytes(columns) + weight.encoding.group_bytes(columns));
}

inline std::size_t bytes_of(const WeightView& weight) {
  return area(weight.rows, weight.encoding.row_bytes(weight.columns));
}

/// Writes one block tile of the matrix to `k_tiles`, and its rows' scales, if it has any, to `row_scales`.
void write_block_tile(const Matrix& matrix, const WeightRole& role, const WeightView& layout, int block_tile,
                      std::byte* k_tiles, float* row_scales);

}  // namespace fresco::cuda
