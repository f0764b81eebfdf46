// How GEMMs and attention are cut into the tiles of shaders/tile.glsl.
#pragma once

#include "backend/operations.h"
#include "backend/vulkan/recorder.h"

namespace fresco::vulkan {

/// What a product is computed in. Its sums are always float32.
enum class Operands : std::uint8_t { half, float32, int8 };

Operands operands_for(const Gpu& gpu, const WeightView& weight);

struct Tile {
  int rows;
  int outputs;
  int depth;
  int threads;
  /// How many parts its outputs are divided into: among threads, or with `half` among subgroups of 32.
  int across;
};

/// What decides a GEMM's tile. No tile changes a result.
struct GemmSizes {
  int rows;  ///< With lists, the mean length of one.
  int outputs;
  bool has_lists;
};

Tile choose_tile(const Gpu& gpu, Operands operands, const GemmSizes& sizes);

/// A kernel with the constants that multiply.glsl needs for this tile.
Kernel tiled_kernel(std::string_view shader, const Gpu& gpu, Operands operands, const Tile& tile);

}  // namespace fresco::vulkan
