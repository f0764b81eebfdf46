// A product of tiled weights and tokens, as its kernels see it. Dense matrices and experts differ only in how their
// tokens are cut into tiles.
#pragma once

#include <array>

#include "backend/cuda/launch/weight_tiles.h"

namespace fresco::cuda {

/// A weight encoding, and what its tensor cores multiply.
enum class Format : std::uint8_t { bf16, fp8, fp8_as_bf16, affine3, affine4, affine8, nvfp4 };

/// Tiles of tokens start at multiples of this.
inline constexpr int kSlotGranule = 8;

/// Tokens as tensor cores read them: [64 columns][slot][bf16 or e4m3], in the order that operand.cuh gives.
struct Operand {
  std::byte* data = nullptr;
  float* scales = nullptr;  ///< [slot]; null for bf16.
  int slots = 0;
  int columns = 0;

  [[nodiscard]] FRESCO_HOST_DEVICE bool is_fp8() const { return scales != nullptr; }
  [[nodiscard]] FRESCO_HOST_DEVICE int row_bytes() const { return kTileColumns * (is_fp8() ? 1 : 2); }
  [[nodiscard]] FRESCO_HOST_DEVICE std::byte* at(int tile, int slot) const {
    return data + (area(tile, slots) + slot) * row_bytes();
  }
};

/// Some of one expert's tokens.
struct TokenTile {
  int expert;
  int first_slot;
  int tokens;
};

/// A list on the device, or else `rows` tokens cut evenly.
struct TokenTiles {
  int size = 0;  ///< The most tokens in one.
  int rows = 0;
  int most = 0;
  TokenTile* list = nullptr;
  int* listed = nullptr;

  [[nodiscard]] FRESCO_HOST_DEVICE int count() const { return list != nullptr ? *listed : most; }
  [[nodiscard]] FRESCO_HOST_DEVICE TokenTile operator[](int index) const {
    if (list != nullptr) return list[index];
    const int left = rows - index * size;
    return {0, index * size, left < size ? left : size};
  }
};

enum class Result : std::uint8_t {
  f32,
  bf16,
  gated,          ///< `gelu_tanh(gate) * up` as bf16.
  gated_operand,  ///< The same as an `Operand`'s data, with as many slots as the product's own.
};

struct Product {
  const std::byte* weights;
  const float* row_scales;
  Format format;
  int groups;  ///< In a row of a tile.
  int tile_bytes;
  int bands;  ///< Of one expert.
  Operand in;
  TokenTiles tiles;
  Result result;
  void* out;            ///< Row-major, unless it is an operand.
  const int* out_rows;  ///< [slot]; null if slots are rows.

  [[nodiscard]] FRESCO_HOST_DEVICE int depth() const { return in.columns / kTileColumns; }
  [[nodiscard]] FRESCO_HOST_DEVICE bool is_gated() const { return result >= Result::gated; }
  [[nodiscard]] FRESCO_HOST_DEVICE int outputs() const { return bands * kBandRows / (is_gated() ? 2 : 1); }
  [[nodiscard]] FRESCO_HOST_DEVICE const std::byte* band(int index) const {
    return weights + area(index, depth()) * tile_bytes;
  }
};

/// `down` reads what `gate_up` wrote. If that is not an operand yet, it must be made one first.
struct MlpProducts {
  Product gate_up;
  Product down;
};

/// A product whose tokens are read from row-major bf16, and not from its operand.
struct FewRows {
  Product product;
  const Bf16* in;
};

/// What prepares the experts: it sorts the choices, and copies each row to its experts' slots.
struct Dispatch {
  Experts op;
  TokenTiles tiles;
  Operand routed;
  int* choices;             ///< [slot]
  Operand shared;           ///< The shared expert's tokens, if it is tiled.
  std::span<int> counters;  ///< To be cleared.
};

}  // namespace fresco::cuda
