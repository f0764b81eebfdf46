// LoRA's deltas in each operation that takes them, with rows of several adapters and of none in the same tiles.
#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>

#include "quant/rounding.h"
#include "quant/small_floats.h"
#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

using Use = WeightRole::Use;

/// One encoding for each way in which a GEMM reads its input and applies its scales.
constexpr std::array kEncodings{kBf16, kFp8, kNvfp4, affine(4)};

/// The ranks of three adapters' deltas. One delta leaves the matrix alone.
constexpr std::array kRanks{32, 64, 96, 0, 64, 32};

SegmentSpec segment(SegmentKind kind, int length, int adapter) {
  return {.kind = kind, .length = length, .adapter = adapter};
}

/// Each batch makes a backend choose other tiles.
std::vector<std::vector<SegmentSpec>> batches() {
  using enum SegmentKind;
  return {{segment(token, 1, 1)},
          {segment(token, 1, 2), segment(token, 1, kNoAdapter), segment(token, 1, 0)},
          {segment(canvas, 256, 0)},
          {segment(canvas, 37, 0), segment(prompt, 5, 0), segment(canvas, 9, kNoAdapter), segment(canvas, 3, 1),
           segment(token, 1, 2), segment(canvas, 21, 2), segment(image, 70, 1), segment(prompt, 11, kNoAdapter)},
          {segment(canvas, 50, 2), segment(prompt, 333, 1), segment(prompt, 90, kNoAdapter), segment(prompt, 600, 0)}};
}

/// Every row of a small batch, and enough of a large one to reach every segment and every place in a tile.
std::vector<int> rows_to_check(const Scene& scene) {
  const int stride = scene.packed.shape.rows > 200 ? 13 : 1;
  std::vector<int> rows;
  for (int row = 0; row < scene.packed.shape.rows; row += stride) {
    if (scene.host().rows[row].segment != kPadding) rows.push_back(row);
  }
  return rows;
}

/// A matrix with its deltas, in the backend and on the host.
struct Adapted {
  WeightView view;
  Floats weight;
  Lora lora;
  std::vector<Floats> a;  ///< [delta]
  std::vector<Floats> b;

  [[nodiscard]] Lora lora_for(const Scene& scene) const {
    Lora for_scene = lora;
    for_scene.rows = scene.device.rows;
    return for_scene;
  }

  /// What the delta adds for one row of input.
  [[nodiscard]] Floats change(int delta, std::span<const float> in) const {
    Floats out(view.rows);
    if (delta == kNoDelta || kRanks[delta] == 0) return out;
    const int rank = kRanks[delta];
    const Floats shrunk = gemv(a[delta], in);
    for (int output = 0; output < view.rows; ++output) {
      int part = 0;
      while (output >= lora.part_ends[part]) ++part;
      out[output] = gemv(row_of(b[delta], output, rank), row_of(shrunk, part, rank)).front();
    }
    return out;
  }

  [[nodiscard]] Floats times(int delta, std::span<const float> in) const {
    Floats out = gemv(weight, in);
    std::ranges::transform(out, change(delta, in), out.begin(), std::plus{});
    return out;
  }
};

/// The row as the matrix's `GemmInput` holds it.
Floats as_input(const WeightView& reader, std::span<const float> row) {
  Floats in(row.begin(), row.end());
  if (!reader.takes_fp8) return in;
  const float scale = peak_of(in) * (1 / kLargestE4m3);
  for (float& value : in) value = from_e4m3(to_e4m3(value * (1 / scale))) * scale;
  return in;
}

Floats gated(const Floats& gate_up) {
  Floats out(gate_up.size() / 2);
  for (std::size_t i = 0; i < out.size(); ++i) {
    const double x = gate_up[i];
    const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    out[i] = static_cast<float>(gelu * gate_up[out.size() + i]);
  }
  return out;
}

class LoraTest : public OnEachBackend {
 protected:
  /// The matrix and each delta turn inputs of about 1 into outputs of about 1.
  Adapted adapted(const std::vector<int>& part_outputs, int inputs, Encoding encoding, Use use) {
    const auto deviation_for = [](int columns) { return 1 / std::sqrt(static_cast<float>(std::max(columns, 1))); };
    Adapted matrix{.lora = {.max_rank = std::ranges::max(kRanks), .parts = static_cast<int>(part_outputs.size())}};
    std::partial_sum(part_outputs.begin(), part_outputs.end(), matrix.lora.part_ends.begin());
    const int outputs = matrix.lora.outputs();
    const Matrix weight = matrix_of(random(area(outputs, inputs), deviation_for(inputs)), inputs).recoded(encoding);
    matrix.view = put_weight(weight, {use});
    matrix.weight = values_of(weight);
    std::vector<LoraFactors> factors;
    for (const int rank : kRanks) {
      matrix.a.push_back(random(area(matrix.lora.parts * rank, inputs), deviation_for(inputs)));
      matrix.b.push_back(random(area(outputs, rank), deviation_for(rank)));
      factors.push_back(rank == 0 ? LoraFactors{}
                                  : LoraFactors{put_bf16(matrix.a.back()), put_bf16(matrix.b.back()), rank});
    }
    matrix.lora.factors = put(factors);
    return matrix;
  }

  /// Padding rows hold NaN.
  Floats input_for(const Scene& scene, int width) {
    Floats in = random(area(scene.packed.shape.rows, width));
    for (int row = 0; row < scene.packed.shape.rows; ++row) {
      if (scene.host().rows[row].segment == kPadding) std::fill_n(&in[area(row, width)], width, NAN);
    }
    return in;
  }

  Floats project(const Adapted& matrix, const Floats& in, const Lora& lora) {
    const int rows = static_cast<int>(in.size()) / matrix.view.columns;
    auto* out = room_for<Bf16>(area(rows, matrix.view.rows));
    run(&Backend::linear, {"test", rows, put_input(in, matrix.view), matrix.view, out, nullptr, lora});
    return get(out, area(rows, matrix.view.rows));
  }

  void check_projection(const std::vector<int>& part_outputs, int inputs, Encoding encoding);
  /// Runs the MLP as the shared expert of a layer, straight after the router that makes its input.
  void run_as_shared_expert(const Scene& scene, const GatedMlp& shared);
  void check_mlp(Encoding encoding, bool as_shared_expert);
};
FRESCO_ON_EACH_BACKEND(LoraTest);

// Other tests check the GEMM without deltas, so its result stands in for the first term.
void LoraTest::check_projection(const std::vector<int>& part_outputs, int inputs, Encoding encoding) {
  const Adapted matrix = adapted(part_outputs, inputs, encoding, Use::projection);
  const int outputs = matrix.view.rows;
  for (const auto& segments : batches()) {
    const Scene scene = put_batch(segments);
    const Floats in = input_for(scene, inputs);
    const Floats base = project(matrix, in, {});
    const Floats actual = project(matrix, in, matrix.lora_for(scene));
    for (const int row : rows_to_check(scene)) {
      SCOPED_TRACE(testing::Message() << encoding.bits << " bits, row " << row << " of " << scene.packed.shape.rows);
      const int delta = scene.host().rows[row].delta;
      Floats expected = matrix.change(delta, as_input(matrix.view, row_of(in, row, inputs)));
      std::ranges::transform(expected, row_of(base, row, outputs), expected.begin(), std::plus{});
      const bool is_unchanged = delta == kNoDelta || kRanks[delta] == 0;
      ASSERT_TRUE(is_unchanged ? is_close(row_of(actual, row, outputs), expected, 0)
                               : is_bf16_of(row_of(actual, row, outputs), expected, kBf16Tolerance));
    }
  }
}

TEST_P(LoraTest, AddsEachRowsOwnDeltaToAProjection) {
  for (const Encoding encoding : kEncodings) {
    check_projection({256, 64, 192}, 384, encoding);
    check_projection({128}, 64, encoding);
  }
}

// On a card, the first shape gets the widest tiles, and the second has its depth split.
TEST_P(LoraTest, AddsToLargeProjections) {
  if (GetParam() == "cpu_baseline") GTEST_SKIP() << "the same kernels, at a quarter of the speed";
  check_projection({4096, 4096}, 128, kFp8);
  check_projection({256}, 2816, kFp8);
  check_projection({256}, 2112, affine(4));
}

TEST_P(LoraTest, GivesARowTheSameBitsInAnyBatch) {
  constexpr int kInputs = 1408;
  for (const Encoding encoding : {kFp8, affine(4)}) {
    const Adapted matrix = adapted({128, 128}, kInputs, encoding, Use::projection);
    const int outputs = matrix.view.rows;
    const Floats row = random(kInputs);
    std::map<int, Floats> first_results;  // by delta
    for (const auto& segments : batches()) {
      const Scene scene = put_batch(segments);
      Floats in;
      for (int i = 0; i < scene.packed.shape.rows; ++i) in.insert(in.end(), row.begin(), row.end());
      const Floats out = project(matrix, in, matrix.lora_for(scene));
      for (int i = 0; i < scene.packed.shape.rows; ++i) {
        const auto result = row_of(out, i, outputs);
        const auto first = first_results.try_emplace(scene.host().rows[i].delta, result.begin(), result.end()).first;
        ASSERT_TRUE(std::ranges::equal(result, first->second)) << "row " << i << " of " << scene.packed.shape.rows;
      }
    }
    EXPECT_EQ(first_results.size(), 1 + kRanks.size());
  }
}

void LoraTest::run_as_shared_expert(const Scene& scene, const GatedMlp& shared) {
  constexpr int kExperts = 4;
  constexpr int kTopK = 2;
  constexpr int kWidth = 64;
  const int rows = shared.rows;
  const int hidden = shared.weights.hidden();
  const auto matrix = [&](int outputs, int inputs) { return matrix_of(random(area(outputs, inputs), 0.1F), inputs); };
  const float* norm_weight = put(random(hidden));
  const auto output = [&] { return AddRmsNorm::Output{norm_weight, {room_for<Bf16>(area(rows, hidden))}}; };
  const Route route{.batch = scene.device,
                    .norm = {.rows = rows,
                             .width = hidden,
                             .epsilon = kEpsilon,
                             .residual = put(random(area(rows, hidden))),
                             .outputs = {output(), output(), output()}},
                    .router = put_weight(matrix(kExperts, hidden)),
                    .score_scale = 1,
                    .expert_scales = norm_weight,
                    .routing = room_for_routing(rows, kExperts, kTopK)};
  const Experts experts{
      .in = route.norm.outputs[1].to,
      .routing = route.routing,
      .experts = kExperts,
      .weights = put_mlp(matrix(kExperts * 2 * kWidth, hidden), matrix(kExperts * hidden, kWidth), kExperts),
      .out = room_for<Bf16>(area(rows * kTopK, hidden)),
      .shared = shared};
  run([&] {
    backend_->route(route);
    backend_->experts(experts);
  });
}

void LoraTest::check_mlp(Encoding encoding, bool as_shared_expert) {
  constexpr int kHidden = 256;
  constexpr int kWidth = 192;
  const Adapted gate_up = adapted({kWidth, kWidth}, kHidden, encoding, Use::gate_up);
  const Adapted down = adapted({kHidden}, kWidth, encoding, Use::down);
  // Both GEMMs round, and int8 does so more coarsely than the plain loops here.
  const double tolerance = (down.view.multiplies_int8 ? 4 : 2) * kBf16Tolerance;
  for (const auto& segments : batches()) {
    const Scene scene = put_batch(segments);
    const int rows = scene.packed.shape.rows;
    const Floats in = input_for(scene, kHidden);
    const auto result_with = [&](const Lora& first, const Lora& second) {
      auto* out = room_for<Bf16>(in.size());
      const GatedMlp op{rows, put_input(in, gate_up.view), {gate_up.view, down.view}, out, first, second};
      if (as_shared_expert) {
        run_as_shared_expert(scene, op);
      } else {
        run(&Backend::gated_mlp, op);
      }
      return get(out, in.size());
    };
    const Floats base = result_with({}, {});
    const Floats both = result_with(gate_up.lora_for(scene), down.lora_for(scene));
    const Floats only_down = result_with({}, down.lora_for(scene));
    for (const int row : rows_to_check(scene)) {
      SCOPED_TRACE(testing::Message() << encoding.bits << " bits, row " << row << " of " << rows);
      const int delta = scene.host().rows[row].delta;
      ASSERT_TRUE(delta != kNoDelta || is_close(row_of(both, row, kHidden), row_of(base, row, kHidden), 0));
      const Floats own = as_input(gate_up.view, row_of(in, row, kHidden));
      const auto expected = [&](int first_delta) { return down.times(delta, gated(gate_up.times(first_delta, own))); };
      ASSERT_TRUE(is_bf16_of(row_of(both, row, kHidden), expected(delta), tolerance));
      ASSERT_TRUE(is_bf16_of(row_of(only_down, row, kHidden), expected(kNoDelta), tolerance));
    }
  }
}

TEST_P(LoraTest, AddsToAGatedMlpBeforeItsGelu) {
  for (const Encoding encoding : kEncodings) check_mlp(encoding, /*as_shared_expert=*/false);
}

TEST_P(LoraTest, AddsToTheSharedExpert) {
  for (const Encoding encoding : kEncodings) check_mlp(encoding, /*as_shared_expert=*/true);
}

}  // namespace
}  // namespace fresco::test
