// A GEMM with tiled weights, as its kernels see it: `out[token][row] = sum over k of weights[row][k] * in[token][k]`.
//
// A token here is one row of activations, and a row is always one of the weights. The weights are the tensor cores'
// A operand (M) and the tokens their B operand (N), because N can be as small as 8 and an expert has few tokens.
//
// The kernels cut the tokens into tiles of many widths. None of that changes the order in which a sum runs over k, so a
// token's result is the same in any tile.
#pragma once

#include <array>
#include <bit>

#include "backend/cuda/launch/weight_tiles.h"

namespace fresco::cuda {

/// Which tokens each expert of a grouped GEMM takes. The router wrote the lists, so the host never learns the loads.
/// A dense GEMM has no lists, and is one expert that takes all rows.
struct TokenLists {
  int rows = 0;  ///< Of the batch.
  int experts = 1;
  const int* loads = nullptr;
  const int* in_rows = nullptr;   ///< [expert][rows]: where each token lies in the input.
  const int* out_rows = nullptr;  ///< The same for the output.
  /// If set, each expert lies at its own address, as a matrix by itself. The GEMM leaves out those whose address is
  /// null.
  const std::byte* const* homes = nullptr;

  [[nodiscard]] FRESCO_HOST_DEVICE bool is_grouped() const { return loads != nullptr; }
  [[nodiscard]] FRESCO_HOST_DEVICE bool leaves_out(int expert) const {
    return homes != nullptr && homes[expert] == nullptr;
  }
  [[nodiscard]] FRESCO_HOST_DEVICE int load(int expert) const {
    if (!is_grouped()) return rows;
    return leaves_out(expert) ? 0 : loads[expert];
  }
};

/// Neighbouring tokens of one expert's list.
struct TokenTile {
  int expert;
  int first;
  int tokens;
};

/// A float whose neighbours are 1 apart. An integer sum that starts from its bits can be read as a float.
inline constexpr float kIntegerZero = 0x1.8p23F;

/// One token's part of a K tile, for a matrix that `multiplies_int8`.
struct Int8Tokens {
  // NOLINTBEGIN(modernize-avoid-c-arrays): only kernels read it
  std::int8_t codes[2 * kInt8Group];
  float scales[2];  ///< Each has 16 significant bits.
  /// The sum of each group's rounded values. For weights with one group in a K tile, they are instead the sum of all
  /// values, and `-kIntegerZero` times the sum of the scales. That saves the multiplier three operations a token.
  float sums[2];
  // NOLINTEND(modernize-avoid-c-arrays)
};

/// How much too large a code is when it fills an int8 from the top.
inline float int8_gain_of(const Encoding& encoding) {
  return encoding.is_integer() ? static_cast<float>(1 << (kByteBits - encoding.bits)) : 1;
}

/// What it takes to turn a K tile's codes into values, apart from their format.
struct Scaling {
  int row_words;  ///< The words that hold one row's group scales.
  int groups;     ///< That a row has in the K tile.
  bool centred;
  std::array<std::uint32_t, 4> table;  ///< A table's levels, as bytes. For bf16 they are 128 larger, and unsigned.

  static Scaling of(const WeightView& weight) {
    const Encoding& encoding = weight.encoding;
    const int columns = k_tile_columns(weight.takes_fp8);
    constexpr std::uint32_t kSignBits = 0x80808080;
    auto table = std::bit_cast<std::array<std::uint32_t, 4>>(encoding.code_table().levels);
    for (std::uint32_t& levels : table) levels ^= weight.multiplies_int8 ? 0 : kSignBits;
    return {.row_words = encoding.group_bytes(columns) / int{sizeof(std::uint32_t)},
            .groups = encoding.groups(columns),
            .centred = encoding.kind == Encoding::Kind::centred,
            .table = table};
  }
};

/// Codes with group scales come out of dequantising too small by this factor. A scale that made up for all of a tiny
/// code's exponent would overflow bf16.
inline constexpr float kDequantisedShortfall = 0x1p32F;
inline constexpr float kNvfp4Shortfall = 0x1p8F;

/// What the epilogue multiplies all sums by.
inline float output_factor(const WeightView& weight) {
  if (format_of(weight) == Format::nvfp4) return kNvfp4Shortfall;
  const Encoding& encoding = weight.encoding;
  const float unit = encoding.kind == Encoding::Kind::table ? encoding.code_table().unit : 1;
  if (weight.multiplies_int8) return unit / int8_gain_of(encoding);
  return encoding.group > 0 ? unit * kDequantisedShortfall : 1;
}

/// A `Lora`, and its rows' `shrunk` values. Those lie as [part][rank / 32][row][rank % 32], so what a warp loads for
/// one of mma's B operands is contiguous.
struct ShrunkLora {
  Lora lora;
  int rows = 0;
  Bf16* values = nullptr;

  [[nodiscard]] FRESCO_HOST_DEVICE Bf16* at(int row, int part, int rank) const {
    const int granule = (part * lora.max_rank + rank) / kLoraRankGranule;
    return values + area(granule * rows + row, kLoraRankGranule) + rank % kLoraRankGranule;
  }
};

struct Gemm {
  const std::byte* weights;     ///< The block tiles of all experts, one expert after the other.
  std::size_t home_offset = 0;  ///< Where the matrix lies in an expert's home, if the lists have homes.
  bool has_row_scales;
  const float* row_scales;  ///< Unless the lists have homes.
  Format format;
  Scaling scaling;
  float output_factor;
  int k_tile_bytes;
  int k_tiles;
  int block_tiles;       ///< Of one expert.
  bool gated;            ///< It stores `gelu_tanh(gate) * up`, and so has one output for two rows.
  bool multiplies_int8;  ///< `in` then holds `Int8Tokens`, as [token][K tile].
  GemmInput in;
  TokenLists lists;
  Bf16* out;
  /// If set, `out` takes `Int8Tokens`, for weights with so many groups in a K tile. Only a gated GEMM can store those.
  int int8_reader_groups = 0;
  ShrunkLora shrunk;  ///< If its `Lora` is set, the epilogue adds the deltas. Only a dense GEMM can have them.

  static Gemm of(const WeightView& weight, bool gated, const GemmInput& in, const TokenLists& lists, Bf16* out) {
    const int columns = k_tile_columns(weight.takes_fp8);
    return {.weights = weight.data,
            .has_row_scales = weight.encoding.has_row_scale(),
            .row_scales = weight.data != nullptr
                              ? reinterpret_cast<const float*>(weight.data + bytes_of(weight)) - weight.rows
                              : nullptr,
            .format = format_of(weight),
            .scaling = Scaling::of(weight),
            .output_factor = cuda::output_factor(weight),
            .k_tile_bytes = cuda::k_tile_bytes(weight),
            .k_tiles = weight.columns / columns,
            .block_tiles = weight.rows / lists.experts / kBlockTileRows,
            .gated = gated,
            .multiplies_int8 = weight.multiplies_int8,
            .in = in,
            .lists = lists,
            .out = out};
  }

  [[nodiscard]] FRESCO_HOST_DEVICE int outputs() const { return block_tiles * kBlockTileRows / (gated ? 2 : 1); }
  [[nodiscard]] FRESCO_HOST_DEVICE int token_bytes() const { return k_tiles * kKTileTokenBytes; }
  [[nodiscard]] FRESCO_HOST_DEVICE const std::byte* tokens() const {
    return reinterpret_cast<const std::byte*>(in.values);
  }

  [[nodiscard]] FRESCO_HOST_DEVICE const std::byte* block_tile(int expert, int index) const {
    if (lists.homes != nullptr) return lists.homes[expert] + home_offset + area(index, k_tiles) * k_tile_bytes;
    return weights + area(expert * block_tiles + index, k_tiles) * k_tile_bytes;
  }
  /// The rows' scales follow the matrix's last block tile.
  [[nodiscard]] FRESCO_HOST_DEVICE const float* block_tile_scales(int expert, int index) const {
    if (lists.homes == nullptr) return row_scales + area(expert * block_tiles + index, kBlockTileRows);
    return reinterpret_cast<const float*>(block_tile(expert, block_tiles)) + area(index, kBlockTileRows);
  }

  // Where a tile's tokens lie in the input and in the output. Only a grouped GEMM has such lists.
  [[nodiscard]] FRESCO_HOST_DEVICE const int* in_rows(const TokenTile& tile) const {
    return lists.in_rows + (tile.expert * lists.rows + tile.first);
  }
  [[nodiscard]] FRESCO_HOST_DEVICE const int* out_rows(const TokenTile& tile) const {
    return lists.out_rows + (tile.expert * lists.rows + tile.first);
  }
};

/// The two GEMMs of a gated MLP.
struct MlpGemms {
  Gemm gate_up;
  Gemm down;
};

}  // namespace fresco::cuda
