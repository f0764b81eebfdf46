// A GEMM with tiled weights, as its kernels see it: `out[token][row] = sum over k of weights[row][k] * in[token][k]`.
//
// A token here is one row of activations, and a row is always one of the weights. The weights are the tensor cores'
// A operand (M) and the tokens their B operand (N), because N can be as small as 8 and an expert has few tokens.
//
// The kernels cut the tokens into tiles of many widths. None of that changes the order in which a sum runs over k, so a
// token's result is the same in any tile.
#pragma once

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

  [[nodiscard]] FRESCO_HOST_DEVICE bool is_grouped() const { return loads != nullptr; }
  [[nodiscard]] FRESCO_HOST_DEVICE int load(int expert) const { return is_grouped() ? loads[expert] : rows; }
};

/// Neighbouring tokens of one expert's list.
struct TokenTile {
  int expert;
  int first;
  int tokens;
};

struct Gemm {
  const std::byte* weights;  ///< The block tiles of all experts, one expert after the other.
  const float* row_scales;   ///< Null if the encoding has none.
  Format format;
  int scale_groups;  ///< The quantisation groups in a K tile.
  int k_tile_bytes;
  int k_tiles;
  int block_tiles;  ///< Of one expert.
  bool gated;       ///< It stores `gelu_tanh(gate) * up`, and so has one output for two rows.
  GemmInput in;
  TokenLists lists;
  Bf16* out;

  static Gemm of(const WeightView& weight, bool gated, const GemmInput& in, const TokenLists& lists, Bf16* out) {
    const int columns = k_tile_columns(weight.takes_fp8);
    return {.weights = weight.data,
            .row_scales = row_scales_of(weight),
            .format = format_of(weight),
            .scale_groups = weight.encoding.groups(columns),
            .k_tile_bytes = cuda::k_tile_bytes(weight),
            .k_tiles = weight.columns / columns,
            .block_tiles = weight.rows / lists.experts / kBlockTileRows,
            .gated = gated,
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
    return weights + area(expert * block_tiles + index, k_tiles) * k_tile_bytes;
  }
  [[nodiscard]] FRESCO_HOST_DEVICE const float* block_tile_scales(int expert, int index) const {
    return row_scales + area(expert * block_tiles + index, kBlockTileRows);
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
