#include <algorithm>

#include "quant/rounding.h"
#include "quant/small_floats.h"
#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

using Rowwise = OnEachBackend;
FRESCO_ON_EACH_BACKEND(Rowwise);

Floats scaled(std::span<const float> values, float scale) {
  Floats out(values.size());
  std::ranges::transform(values, out.begin(), [&](float value) { return value * scale; });
  return out;
}

Floats sum(std::span<const float> a, std::span<const float> b) {
  Floats out(a.size());
  std::ranges::transform(a, b, out.begin(), std::plus{});
  return out;
}

TEST_P(Rowwise, EmbedsTokensAndRecallsTheLastStep) {
  constexpr int kHidden = 384;
  const Floats table = random(area(64, kHidden));
  const Floats state = random(area(2 * 4, kHidden));
  const Floats soft_tokens = random(area(3, kHidden));
  const CanvasSlots slots = put_slots(2, 4);
  const std::vector<CanvasRow> left{{.next = 40}, {.next = 41}};
  backend_->write(slots.rows(1), std::as_bytes(std::span(left)));
  const Scene scene = put_batch({
      {.kind = SegmentKind::prompt, .length = 2, .tokens = {63, 0}},
      {.length = 1, .slot = 0, .tokens = {7}},
      {.length = 2, .slot = 1, .denoising = {.step = 1}, .tokens = {kFromLastStep, kFromLastStep}},
      {.kind = SegmentKind::image, .length = 1},
      {.kind = SegmentKind::image, .length = 2},
  });
  auto* out = room_for<float>(area(128, kHidden));
  auto* soft = put(random(area(64, kHidden)));
  run(&Backend::embed, {scene.device, slots, put_weight(table, kHidden), 3, put(state), put(soft_tokens), out, soft});

  const Floats embedded = get(out, area(128, kHidden));
  for (const auto& [row, token] : {std::pair{0, 7}, {1, 40}, {2, 41}, {64, 63}, {65, 0}}) {
    EXPECT_TRUE(is_close(row_of(embedded, row, kHidden), scaled(row_of(table, token, kHidden), 3), 0)) << row;
  }
  EXPECT_TRUE(is_close(std::span(embedded).subspan(area(66, kHidden), soft_tokens.size()), soft_tokens, 0));
  const Floats recalled = get(soft, area(3, kHidden));
  EXPECT_TRUE(is_close(row_of(recalled, 0, kHidden), Floats(kHidden), 0));
  EXPECT_TRUE(is_close(row_of(recalled, 1, kHidden), row_of(state, 4, kHidden), 0));
  EXPECT_TRUE(is_close(row_of(recalled, 2, kHidden), row_of(state, 5, kHidden), 0));
}

TEST_P(Rowwise, NormsBranchesAndScalesEachKindOfRow) {
  constexpr int kRows = 5;
  for (const int width : {128, 144, 2816, kMaxHidden}) {
    const std::size_t size = area(kRows, width);
    const Floats residual = random(size);
    const Floats branch = random(size, 30);
    const Floats results = random(2 * size, 0.01F);
    std::vector<Choice> choices;
    for (const float weight : random(area(kRows, 2))) choices.push_back({0, weight});
    std::array<Floats, 6> norm_weights;
    for (Floats& norm_weight : norm_weights) norm_weight = random(width);
    AddRmsNorm op{.rows = kRows,
                  .width = width,
                  .epsilon = kEpsilon,
                  .residual = put(residual),
                  .branch = {put_bf16(branch), put(norm_weights[3])},
                  .mixture = {put_bf16(results), put(choices), 2, put(norm_weights[4])},
                  .update_norm = put(norm_weights[5]),
                  .canvas_rows = 2,
                  .canvas_scale = 0.5F,
                  .prompt_scale = 0.75F};
    for (int i = 0; i < 3; ++i) op.outputs[i] = {put(norm_weights[i]), {room_for<Bf16>(size)}};
    run(&Backend::add_rms_norm, op);

    for (int row = 0; row < kRows; ++row) {
      const auto weighted = [&](int choice) { return scaled(row_of(results, choice, width), choices[choice].weight); };
      const Floats update = sum(normed(row_of(branch, row, width), norm_weights[3]),
                                normed(sum(weighted(2 * row), weighted(2 * row + 1)), norm_weights[4]));
      const Floats expected =
          scaled(sum(row_of(residual, row, width), normed(update, norm_weights[5])), row < 2 ? 0.5F : 0.75F);
      EXPECT_TRUE(is_close(get(op.residual + area(row, width), width), expected, 1e-5));
      for (int i = 0; i < 3; ++i) {
        EXPECT_TRUE(is_close(get(op.outputs[i].to.values + area(row, width), width), normed(expected, norm_weights[i]),
                             kBf16Tolerance));
      }
    }
    if (!backend_->traits().has_fp8) continue;
    op.residual = put(residual);
    std::array<Floats, 3> exact;
    for (int i = 0; i < 3; ++i) {
      exact[i] = get(op.outputs[i].to.values, size);
      op.outputs[i].to = room_for_fp8(kRows, width);
    }
    run(&Backend::add_rms_norm, op);
    for (int i = 0; i < 3 * kRows; ++i) {
      const GemmInput& output = op.outputs[i % 3].to;
      const std::span expected = row_of(exact[i % 3], i / 3, width);
      EXPECT_TRUE(is_rounding_of(output, i / 3, expected));
      EXPECT_NEAR(get(output.fp8_scales + i / 3, 1)[0] * kLargestE4m3 / peak_of(expected), 1, 0.01);
    }
  }
}

TEST_P(Rowwise, AddsAPlainBranchAndRenormalises) {
  constexpr int kWidth = 640;
  const Floats residual = random(kWidth, 9);
  const Floats branch = random(kWidth, 4);
  const AddRmsNorm op{.rows = 1,
                      .width = kWidth,
                      .epsilon = kEpsilon,
                      .residual = put(residual),
                      .branch = {put_bf16(branch)},
                      .renormalise = true};
  run(&Backend::add_rms_norm, op);
  EXPECT_TRUE(is_close(get(op.residual, kWidth), normed(sum(residual, branch)), 1e-5));
}

}  // namespace
}  // namespace fresco::test
