// A GEMM with tiled weights, as its kernels see it: `out[token][row] = sum over k of weights[row][k] * in[token][k]`.
//
// A token here is one row of activations, and a row is always one of the weights. The weights are the tensor cores'
// A operand (M) and the tokens their B operand (N), because N can be as small as 8 and an expert has few tokens.
//
// A dense GEMM and the MoE's grouped GEMM differ only in their list of token tiles, each of which names its expert.
#pragma once

#include <span>

#include "backend/cuda/launch/weight_tiles.h"

namespace fresco::cuda {

/// How the weights are encoded, and what the tensor cores multiply. That is bf16 for all formats but `fp8`.
enum class Format : std::uint8_t {
  bf16,
  fp8,          ///< Weights and tokens are both e4m3.
  fp8_as_bf16,  ///< The e4m3 weights are widened, and the tokens stay bf16.
  affine3,
  affine4,
  affine8,
  nvfp4,
};

/// The bits of one weight's code.
constexpr int code_bits(Format format) {
  switch (format) {
    case Format::affine3:
      return 3;
    case Format::affine4:
    case Format::nvfp4:
      return 4;
    case Format::fp8:
    case Format::fp8_as_bf16:
    case Format::affine8:
      return 8;
    case Format::bf16:
      return 16;
  }
  __builtin_unreachable();
}

/// Each token tile starts at a multiple of this, which is the period of the packed tokens' swizzle.
inline constexpr int kTokenAlignment = 8;

/// A GEMM's input as tensor cores read it: [K tile][token][64 columns of bf16 or e4m3]. For the MoE, the tokens are
/// sorted by expert. device/pack_tokens.cuh gives the order of the columns.
struct PackedTokens {
  std::byte* data = nullptr;
  float* scales = nullptr;  ///< [token] for e4m3, and null for bf16.
  int capacity = 0;         ///< In tokens, with the gaps that align the tiles.
  int columns = 0;

  [[nodiscard]] FRESCO_HOST_DEVICE bool is_fp8() const { return scales != nullptr; }
  /// The size of one token's part of a K tile.
  [[nodiscard]] FRESCO_HOST_DEVICE int token_bytes() const { return kKTileColumns * (is_fp8() ? 1 : 2); }
  [[nodiscard]] FRESCO_HOST_DEVICE std::byte* at(int k_tile, int token) const {
    return data + (area(k_tile, capacity) + token) * token_bytes();
  }
};

/// Neighbouring packed tokens that one expert multiplies. A dense matrix is expert 0.
struct TokenTile {
  int expert;
  int first_token;
  int tokens;
};

/// How a GEMM's tokens are cut into tiles. A dense GEMM cuts them evenly. A grouped GEMM reads a list that the MoE
/// dispatch kernel writes, so the host never learns the experts' loads.
struct TokenTiles {
  int tile_tokens = 0;  ///< The most that one tile holds.
  int tokens = 0;       ///< In all tiles. For a grouped GEMM it is an upper bound.
  int max_count = 0;    ///< The number of tiles. For a grouped GEMM it is an upper bound.
  TokenTile* list = nullptr;
  int* list_size = nullptr;

  [[nodiscard]] FRESCO_HOST_DEVICE bool is_grouped() const { return list != nullptr; }
  [[nodiscard]] FRESCO_HOST_DEVICE int count() const { return is_grouped() ? *list_size : max_count; }
  [[nodiscard]] FRESCO_HOST_DEVICE TokenTile operator[](int index) const {
    if (is_grouped()) return list[index];
    const int remaining = tokens - index * tile_tokens;
    return {0, index * tile_tokens, remaining < tile_tokens ? remaining : tile_tokens};
  }
};

/// What a GEMM stores.
enum class Epilogue : std::uint8_t {
  f32,
  bf16,
  geglu,         ///< `gelu_tanh(gate) * up`, as bf16.
  geglu_packed,  ///< The same, as the data of the next GEMM's `PackedTokens`, which have the capacity of this one's.
};

constexpr bool has_geglu(Epilogue epilogue) { return epilogue >= Epilogue::geglu; }

/// GeGLU makes one output of two rows.
constexpr int rows_per_output(Epilogue epilogue) { return has_geglu(epilogue) ? 2 : 1; }

struct Gemm {
  const std::byte* weights;  ///< The block tiles of all experts, one expert after the other.
  const float* row_scales;   ///< Null if the encoding has none.
  Format format;
  int scale_groups;  ///< The quantisation groups in 64 columns.
  int k_tile_bytes;
  int block_tiles;  ///< Of one expert.
  PackedTokens in;
  TokenTiles token_tiles;
  Epilogue epilogue;
  void* out;               ///< [token][output], unless the epilogue packs it.
  const int* out_indices;  ///< [token]: its index in `out`, which undoes the MoE's sort. Null keeps the order.

  [[nodiscard]] FRESCO_HOST_DEVICE int k_tiles() const { return in.columns / kKTileColumns; }
  [[nodiscard]] FRESCO_HOST_DEVICE int outputs() const {
    return block_tiles * kBlockTileRows / rows_per_output(epilogue);
  }
  /// `index` counts the block tiles of all experts.
  [[nodiscard]] FRESCO_HOST_DEVICE const std::byte* block_tile(int index) const {
    return weights + area(index, k_tiles()) * k_tile_bytes;
  }
};

/// The two GEMMs of a gated MLP. Unless the epilogue of `gate_up` packs its output, that must be packed for `down`.
struct MlpGemms {
  Gemm gate_up;
  Gemm down;
};

}  // namespace fresco::cuda
