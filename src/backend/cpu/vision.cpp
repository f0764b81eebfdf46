// The vision tower's own operations. Its attention works like the text model's: a task takes a tile of 64 queries of
// one head, and walks all patches in tiles of 64 keys.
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

/// Applies RMSNorm and RoPE to one patch. Its queries go to the output buffer, and its keys and values to `cache`.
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
  const auto norm_and_rope = [&](const float* in, const float* norm_weight, Bf16* out) {
    const float factor = inverse_rms(in, kPatchHeadSize, op.epsilon);
    for (int i = 0; i < kPatchHeadSize; ++i) {
      const float own = in[i] * norm_weight[i];
      const float partner = in[partners[i]] * norm_weight[partners[i]];
      out[i] = to_bf16(factor * (own * cosines[i] + partner * sines[i]));
    }
  };
  for (int head = 0; head < op.heads; ++head) {
    norm_and_rope(head_at(head), op.query_norm, op.out + area(patch * op.heads + head, kPatchHeadSize));
    norm_and_rope(head_at(op.heads + head), op.key_norm, cache.keys + cache.offset(head, patch));
    const float* value = head_at(2 * op.heads + head);
    const float factor = inverse_rms(value, kPatchHeadSize, op.epsilon);
    for (int i = 0; i < kPatchHeadSize; ++i) cache.values[cache.offset(head, patch) + i] = to_bf16(value[i] * factor);
  }
}

}  // namespace

void cut_patches(Workspace& workspace, const CutPatches& op) {
  const PatchGrid& grid = *op.grid;
  const int hidden = op.position_table.columns;
  workspace.pool.for_each(grid.patches(), [&](int patch) {
    for (int i = 0; i < kPatchValues; ++i) {
      const auto value = static_cast<float>(op.pixels[grid.pixel_offset(patch, i)]);
      op.patches[area(patch, kPatchValues) + i] = to_bf16(value * (2.0F / 255) - 1);
    }
    const Bf16* by_column = op.position_table.row(patch % grid.columns);
    const Bf16* by_row = op.position_table.row(op.position_table.rows / 2 + patch / grid.columns);
    for (int i = 0; i < hidden; ++i)
      op.positions[area(patch, hidden) + i] = to_float(by_column[i]) + to_float(by_row[i]);
  });
}

void patch_attention(Workspace& workspace, const PatchAttention& op) {
  const int patches = op.grid->patches();
  const std::size_t elements = area(patches * op.heads, kPatchHeadSize);
  auto* memory = reinterpret_cast<Bf16*>(workspace.middle.floats(elements));  // a float holds two bf16
  const PatchCache cache{memory, memory + elements, patches};
  workspace.pool.for_each(patches, [&](int patch) { prepare_patch(op, patch, cache); });

  const int tiles = ceil_div(patches, FlashTile::kMaxQueries);
  workspace.pool.for_each(op.heads * tiles, [&](int task) {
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

void pool_patches(Workspace& workspace, const PoolPatches& op) {
  const int pooled = op.side * op.side;
  workspace.pool.for_each(op.grid->patches() / pooled, [&](int token) {
    float* out = op.out + area(token, op.width);
    std::fill_n(out, op.width, 0);
    for (int index = 0; index < pooled; ++index) {
      const float* patch = op.in + area(op.grid->pooled_patch(token, index, op.side), op.width);
      std::transform(out, out + op.width, patch, out, std::plus{});
    }
    for (int i = 0; i < op.width; ++i)
      out[i] = (out[i] * op.scale / static_cast<float>(pooled) - op.bias[i]) * op.norm_weight[i];
  });
}

}  // namespace fresco::cpu
