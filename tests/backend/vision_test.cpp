#include <algorithm>
#include <cmath>

#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

using Vision = OnEachBackend;
FRESCO_ON_EACH_BACKEND(Vision);

TEST_P(Vision, CutsPatchesRowByRow) {
  constexpr int kHidden = 144;
  constexpr int kPositions = 7;
  constexpr PatchGrid kGrid{.columns = 5, .rows = 2};
  std::vector<std::uint8_t> pixels(area(kGrid.patches(), kPatchValues));
  for (std::uint8_t& value : pixels) value = static_cast<std::uint8_t>(generator_());
  const Floats table = random(area(2 * kPositions, kHidden));
  const CutPatches op{12,
                      put(std::vector{kGrid}),
                      put(pixels),
                      put_weight(table, kHidden),
                      room_for<Bf16>(area(12, kPatchValues)),
                      room_for<float>(area(12, kHidden))};
  run(&Backend::cut_patches, op);

  for (int patch = 0; patch < kGrid.patches(); ++patch) {
    const int column = patch % kGrid.columns;
    const int row = patch / kGrid.columns;
    Floats values;
    for (int y = 16 * row; y < 16 * (row + 1); ++y) {
      for (const std::uint8_t byte : std::span(pixels).subspan(area(y * 16 * kGrid.columns + 16 * column, 3), 48)) {
        values.push_back(2 * (static_cast<float>(byte) / 255 - 0.5F));
      }
    }
    Floats position(kHidden);
    std::ranges::transform(row_of(table, column, kHidden), row_of(table, kPositions + row, kHidden), position.begin(),
                           std::plus{});
    EXPECT_TRUE(is_close(get(op.patches + area(patch, kPatchValues), kPatchValues), values, kBf16Tolerance));
    EXPECT_TRUE(is_close(get(op.positions + area(patch, kHidden), kHidden), position, 0));
  }
}

Floats with_rope(const Floats& head, const Floats& frequencies, int column, int row) {
  Floats out = rotated(std::span(head).first(kPatchHeadSize / 2), frequencies, column);
  std::ranges::copy(rotated(std::span(head).last(kPatchHeadSize / 2), frequencies, row), std::back_inserter(out));
  for (float& value : out) value = to_float(to_bf16(value));
  return out;
}

// Padding rows hold NaN.
TEST_P(Vision, EveryPatchAttendsToAll) {
  constexpr int kHeads = 3;
  for (const PatchGrid grid : {PatchGrid{1, 1}, {3, 21}, {8, 8}, {33, 9}}) {
    const int rows = round_up(grid.patches() + 1, 256);
    const Floats query_norm = random(kPatchHeadSize, 0.6F);
    const Floats key_norm = random(kPatchHeadSize, 0.6F);
    const Floats frequencies = random(PatchTurn::kPairs);
    Floats qkv = random(area(grid.patches() * 3 * kHeads, kPatchHeadSize), 3);
    qkv.resize(area(rows * 3 * kHeads, kPatchHeadSize), NAN);
    const PatchAttention op{rows,
                            put(std::vector{grid}),
                            kHeads,
                            put(qkv),
                            put(query_norm),
                            put(key_norm),
                            put(frequencies),
                            kEpsilon,
                            room_for<Bf16>(area(rows * kHeads, kPatchHeadSize))};
    run(&Backend::patch_attention, op);

    const Floats out = get(op.out, area(rows * kHeads, kPatchHeadSize));
    const auto input = [&](int patch, int head) { return row_of(qkv, patch * 3 * kHeads + head, kPatchHeadSize); };
    const auto prepared = [&](int patch, int head, const Floats& norm_weight) {
      return with_rope(normed(input(patch, head), norm_weight), frequencies, patch % grid.columns,
                       patch / grid.columns);
    };
    for (int head = 0; head < kHeads; ++head) {
      Floats keys;
      for (int patch = 0; patch < grid.patches(); ++patch)
        std::ranges::copy(prepared(patch, kHeads + head, key_norm), std::back_inserter(keys));
      for (int patch = 0; patch < grid.patches(); ++patch) {
        const Floats scores = gemv(keys, prepared(patch, head, query_norm));
        const float top = std::ranges::max(scores);
        float mass = 0;
        for (const float score : scores) mass += std::exp(score - top);
        Floats expected(kPatchHeadSize);
        for (int key = 0; key < grid.patches(); ++key) {
          const Floats value = normed(input(key, 2 * kHeads + head));
          for (int i = 0; i < kPatchHeadSize; ++i) expected[i] += std::exp(scores[key] - top) / mass * value[i];
        }
        ASSERT_TRUE(is_close(row_of(out, patch * kHeads + head, kPatchHeadSize), expected, 3 * kBf16Tolerance))
            << patch;
      }
    }
  }
}

TEST_P(Vision, PoolsSquaresOfPatches) {
  constexpr int kWidth = 144;
  constexpr PatchGrid kGrid{.columns = 9, .rows = 6};
  const Floats in = random(area(kGrid.patches(), kWidth));
  const Floats bias = random(kWidth);
  const Floats norm_weight = random(kWidth);
  const PoolPatches op{7,
                       put(std::vector{kGrid}),
                       3,
                       kWidth,
                       put(in),
                       12,
                       put(bias),
                       put(norm_weight),
                       room_for<float>(area(7, kWidth))};
  run(&Backend::pool_patches, op);

  Floats expected(area(6, kWidth));
  for (int y = 0; y < kGrid.rows; ++y) {
    for (int x = 0; x < kGrid.columns; ++x) {
      for (int i = 0; i < kWidth; ++i) {
        expected[area(y / 3 * 3 + x / 3, kWidth) + i] +=
            (12 * row_of(in, y * kGrid.columns + x, kWidth)[i] - bias[i]) * norm_weight[i] / 9;
      }
    }
  }
  EXPECT_TRUE(is_close(get(op.out, expected.size()), expected, 1e-5));
}

}  // namespace
}  // namespace fresco::test
