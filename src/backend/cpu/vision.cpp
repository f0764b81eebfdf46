// The vision tower's own operations.
#include <algorithm>
#include <cmath>

#include "backend/cpu/flash_tile.h"
#include "backend/cpu/kernels.h"

namespace fresco::cpu {
namespace {

/// Keys and values, each as [head][patch][channel].
struct PatchCache {
  Bf16* keys;
  Bf16* values;
  int patches;

  [[nodiscard]] std::size_t offset(int head, int patch) const { return area(head * patches + patch, kPatchHeadSize); }
};

/// The queries wait in the output.
void prepare_patch(const PatchAttention& op, int patch, const PatchCache& cache) {
  std::array<float, kPatchHeadSize> cosines{};
  std::array<float, kPatchHeadSize> sines{};
  std::array<int, kPatchHeadSize> partners{};
  for (int i = 0; i < kPatchHeadSize; ++i) {
    const PatchTurn turn(*op.grid, patch, i);
    const float angle = static_cast<float>(turn.position) * op.frequencies[turn.frequency];
    cosines[i] = std::cos(angle);
    sines[i] = std::sin(angle);
    partners[i] = turn.partner;
  }
  const auto head_at = [&](int head) { return op.qkv + area(patch * 3 * op.heads + head, kPatchHeadSize); };
  const auto rotate = [&](const float* in, const float* gain, Bf16* out) {
    const float factor = norm_factor(in, kPatchHeadSize, op.epsilon);
    for (int i = 0; i < kPatchHeadSize; ++i) {
      out[i] = to_bf16(factor * (in[i] * gain[i] * cosines[i] + in[partners[i]] * gain[partners[i]] * sines[i]));
    }
  };
  for (int head = 0; head < op.heads; ++head) {
    rotate(head_at(head), op.query_norm, op.out + area(patch * op.heads + head, kPatchHeadSize));
    rotate(head_at(op.heads + head), op.key_norm, cache.keys + cache.offset(head, patch));
    const float* value = head_at(2 * op.heads + head);
    const float factor = norm_factor(value, kPatchHeadSize, op.epsilon);
    for (int i = 0; i < kPatchHeadSize; ++i) cache.values[cache.offset(head, patch) + i] = to_bf16(value[i] * factor);
  }
}

}  // namespace

void cut_patches(Workshop& shop, const CutPatches& op) {
  const PatchGrid& grid = *op.grid;
  const int hidden = op.position_table.columns;
  shop.pool.for_each(grid.patches(), [&](int patch) {
    for (int i = 0; i < kPatchValues; ++i) {
      op.patches[area(patch, kPatchValues) + i] =
          to_bf16(static_cast<float>(op.pixels[grid.pixel_offset(patch, i)]) * (2.0F / 255) - 1);
    }
    const Bf16* by_column = op.position_table.row(patch % grid.columns);
    const Bf16* by_row = op.position_table.row(op.position_table.rows / 2 + patch / grid.columns);
    for (int i = 0; i < hidden; ++i)
      op.positions[area(patch, hidden) + i] = to_float(by_column[i]) + to_float(by_row[i]);
  });
}

void patch_attention(Workshop& shop, const PatchAttention& op) {
  const int patches = op.grid->patches();
  const std::size_t elements = area(patches * op.heads, kPatchHeadSize);
  auto* memory = reinterpret_cast<Bf16*>(shop.middle.floats(elements));
  const PatchCache cache{memory, memory + elements, patches};
  shop.pool.for_each(patches, [&](int patch) { prepare_patch(op, patch, cache); });

  const int tiles = ceil_div(patches, FlashTile::kMaxQueries);
  shop.pool.for_each(op.heads * tiles, [&](int task) {
    const int head = task / tiles;
    const int first = task % tiles * FlashTile::kMaxQueries;
    FlashTile tile(std::min(FlashTile::kMaxQueries, patches - first), kPatchHeadSize,
                   [&](int query) { return op.out + area((first + query) * op.heads + head, kPatchHeadSize); });
    for (int key = 0; key < patches; key += FlashTile::kMaxKeys) {
      const int count = std::min(FlashTile::kMaxKeys, patches - key);
      const std::size_t entry = cache.offset(head, key);
      tile.add(cache.keys + entry, cache.values + entry, count, [&](int /*query*/) { return KeyRange{0, count}; });
    }
    tile.finish();
  });
}

void pool_patches(Workshop& shop, const PoolPatches& op) {
  const int pooled = op.side * op.side;
  shop.pool.for_each(op.grid->patches() / pooled, [&](int token) {
    float* out = op.out + area(token, op.width);
    std::fill_n(out, op.width, 0);
    for (int index = 0; index < pooled; ++index) {
      std::transform(out, out + op.width, op.in + area(op.grid->pooled_patch(token, index, op.side), op.width), out,
                     std::plus{});
    }
    for (int i = 0; i < op.width; ++i)
      out[i] = (out[i] * op.scale / static_cast<float>(pooled) - op.bias[i]) * op.norm_weight[i];
  });
}

}  // namespace fresco::cpu
