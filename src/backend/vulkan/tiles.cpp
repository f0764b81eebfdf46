#include "backend/vulkan/tiles.h"

#include <algorithm>

namespace fresco::vulkan {
namespace {

/// A wide tile reads its operands less often, but pays only if there are enough of them to fill a large GPU.
constexpr int kEnoughTiles = 256;

bool fills_the_gpu(const Tile& tile, const GemmSizes& sizes) {
  return sizes.rows >= tile.rows &&
         ceil_div(sizes.rows, tile.rows) * ceil_div(sizes.outputs, tile.outputs) >= kEnoughTiles;
}

Tile half_tile(const Gpu& gpu, const GemmSizes& sizes) {
  constexpr Tile kLarge{.rows = 128, .outputs = 128, .depth = 64, .threads = 128, .across = 2};
  constexpr int kLargeSharedBytes = 37 * 1024;
  constexpr Tile kWide{.rows = 64, .outputs = 128, .depth = 64, .threads = 128, .across = 4};
  if (sizes.has_lists && sizes.rows < kWide.rows)
    return {.rows = 32, .outputs = 128, .depth = 64, .threads = 128, .across = 4};
  if (fills_the_gpu(kLarge, sizes) && gpu.shared_bytes >= kLargeSharedBytes) return kLarge;
  if (sizes.has_lists || fills_the_gpu(kWide, sizes)) return kWide;
  return {.rows = 32, .outputs = 64, .depth = 64, .threads = 128, .across = 4};
}

Tile float_tile(const GemmSizes& sizes) {
  constexpr Tile kWide{.rows = 64, .outputs = 128, .depth = 32, .threads = 128, .across = 32};
  if (sizes.has_lists || fills_the_gpu(kWide, sizes)) return kWide;
  return {.rows = sizes.rows <= 8 ? 8 : 32, .outputs = 64, .depth = 32, .threads = 64, .across = 16};
}

Tile int8_tile(const GemmSizes& sizes) {
  constexpr Tile kWide{.rows = 64, .outputs = 64, .depth = 64, .threads = 128, .across = 16};
  if (fills_the_gpu(kWide, sizes)) return kWide;
  return {
      .rows = sizes.rows <= 8 && !sizes.has_lists ? 8 : 32, .outputs = 64, .depth = 64, .threads = 128, .across = 16};
}

}  // namespace

Operands operands_for(const Gpu& gpu, const WeightView& weight) {
  if (gpu.matrices) return Operands::half;
  return weight.multiplies_int8 ? Operands::int8 : Operands::float32;
}

Tile choose_tile(const Gpu& gpu, Operands operands, const GemmSizes& sizes) {
  if (operands == Operands::half) return half_tile(gpu, sizes);
  return operands == Operands::int8 ? int8_tile(sizes) : float_tile(sizes);
}

Kernel tiled_kernel(std::string_view shader, const Gpu& gpu, Operands operands, const Tile& tile) {
  Kernel kernel{shader, {{kThreadsId, tile.threads}, {kAcrossId, tile.across}}};
  if (operands != Operands::half || !gpu.matrices) return kernel;

  // The subgroups that this device makes of the threads may be more or fewer, and each needs whole fragments.
  const MatrixShape& shape = *gpu.matrices;
  const int subgroups = tile.threads / shape.subgroup_size;
  const int down = std::clamp(subgroups / tile.across, 1, tile.rows / shape.m);
  kernel.constants[kAcrossId] = subgroups / down;
  kernel.constants.insert({{kDownId, down}, {kMId, shape.m}, {kNId, shape.n}, {kKId, shape.k}});
  kernel.subgroup_size = shape.subgroup_size;
  return kernel;
}

}  // namespace fresco::vulkan
