#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "backend/cpu/gemm.h"
#include "quant/small_floats.h"
#include "runtime/devices.h"
#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

constexpr std::array kEncodings{kBf16, kFp8, kNvfp4, affine(3), affine(4), affine(4, 32), affine(8), affine(8, 16)};

/// An MLP's intermediate values and an expert's result may each be rounded to bf16.
constexpr double kMlpTolerance = 2 * kBf16Tolerance;

/// A weight in the backend, and the values that it stands for.
struct Placed {
  WeightView view;
  Floats values;
  int exact_rows = kFewRows;  ///< If it is tiled, inputs of up to this many rows are not quantised to e4m3.
  bool has_int8_gemm = false;
};

struct PlacedMlp {
  Placed gate_up;
  Placed down;

  [[nodiscard]] MlpView view() const { return {gate_up.view, down.view}; }
};

class FeedForward : public OnEachBackend {
 protected:
  /// Rows and groups differ in size, so that a misplaced scale shows.
  Placed place(int rows, int columns, Encoding encoding, const WeightRole& role = {}, float deviation = 1) {
    Floats values = random(area(rows, columns), deviation);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] *= 0.5F + 0.25F * static_cast<float>(scramble(i / 16) % 3 + i / columns % 3);
    const Matrix matrix = matrix_of(values, columns).recoded(encoding);
    values = values_of(matrix);
    if (device() == "cpu" && role.experts > 1 && cpu::has_int8_gemm(encoding, columns))
      return {.view = put_weight(matrix, role), .values = values, .has_int8_gemm = true};
    // Tensor cores and some processors take bf16, in which only affine values are not exact.
    if ((device() == "cuda" || cpu::has_bf16_gemm()) && encoding.kind == Encoding::Kind::affine)
      values = values_of(matrix_of(values, columns));
    return {put_weight(matrix, role), values};
  }

  PlacedMlp place_mlp(int hidden, int width, std::pair<Encoding, Encoding> encodings, int experts,
                      bool offloaded = false) {
    const int count = std::max(experts, 1);
    PlacedMlp mlp{place(count * 2 * width, hidden, encodings.first, {true, experts, offloaded}, 0.1F),
                  place(count * hidden, width, encodings.second, {false, experts, offloaded})};
    if (experts > 1 || (experts == 1 && GetParam() == "cuda_sm90")) mlp.down.exact_rows = kLatencyBoundRows;
    return mlp;
  }

  [[nodiscard]] bool rounds_inputs(const Placed& weight) const {
    return weight.view.encoding == kFp8 && backend_->traits().has_fp8 &&
           !(weight.view.tiled && rows_ <= weight.exact_rows);
  }

  /// One of `parts` equal parts of the weight times a row, which is rounded as operations.h says.
  [[nodiscard]] Floats times(const Placed& weight, std::span<const float> row, int part = 0, int parts = 1) const {
    Floats in(row.begin(), row.end());
    if (rounds_inputs(weight)) {
      const float scale = peak_of(in) * (1 / kLargestE4m3);
      for (float& value : in) value = from_e4m3(to_e4m3(value * (1 / scale))) * scale;
    }
    for (std::size_t first = 0; weight.has_int8_gemm && first < in.size(); first += weight.view.encoding.group) {
      const std::span group = std::span(in).subspan(first, weight.view.encoding.group);
      const float scale = peak_of(group) * (1.0F / 127);
      for (float& value : group) value = std::nearbyint(value * (1 / scale)) * scale;
    }
    return gemv(row_of(weight.values, part, static_cast<int>(weight.values.size()) / parts), in);
  }

  [[nodiscard]] testing::AssertionResult is_mlp(std::span<const float> actual, const PlacedMlp& mlp,
                                                std::span<const float> in, int expert = 0, int experts = 1) const {
    const Floats both = times(mlp.gate_up, in, expert, experts);
    Floats middle(both.size() / 2);
    for (std::size_t i = 0; i < middle.size(); ++i) {
      const double x = both[i];
      const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
      middle[i] = static_cast<float>(gelu * both[middle.size() + i]);
    }
    // An intermediate value that differs in its last bits may round to the next e4m3, an eighth away.
    return is_close(actual, times(mlp.down, middle, expert, experts), rounds_inputs(mlp.down) ? 0.08 : kMlpTolerance);
  }

  void check_projection(int rows, int outputs, int inputs, Encoding encoding, double fp8_tolerance = kBf16Tolerance) {
    rows_ = rows;
    const Placed weight = place(outputs, inputs, encoding);
    const Floats in = random(area(rows, inputs));
    auto* out = room_for<float>(area(rows, outputs));
    run(&Backend::linear, {"test", rows, put_bf16(in), weight.view, out});
    const Floats actual = get(out, area(rows, outputs));
    for (int row = 0; row < rows; ++row) {
      ASSERT_TRUE(is_close(row_of(actual, row, outputs), times(weight, row_of(in, row, inputs)),
                           rounds_inputs(weight) ? fp8_tolerance : 1e-4))
          << encoding.bits << " bits in groups of " << encoding.group << ", row " << row << " of " << rows;
    }
  }

  void check_mlp(int rows, int hidden, int width, std::pair<Encoding, Encoding> encodings) {
    rows_ = rows;
    const PlacedMlp mlp = place_mlp(hidden, width, encodings, 0);
    const Floats in = random(area(rows, hidden));
    auto* out = room_for<float>(area(rows, hidden));
    run(&Backend::gated_mlp, {rows, put_bf16(in), mlp.view(), out});
    const Floats actual = get(out, area(rows, hidden));
    for (int row = 0; row < rows; ++row) {
      ASSERT_TRUE(is_mlp(row_of(actual, row, hidden), mlp, row_of(in, row, hidden))) << encodings.first.bits << " bits";
    }
  }

  struct ExpertsCase {
    int hidden;
    int width;
    std::pair<Encoding, Encoding> encodings;
    bool offloaded = false;
    int first_expert = 0;
    std::vector<SegmentSpec> segments{{.length = 37}, {.kind = SegmentKind::prompt, .length = 100}};
  };
  void check_experts(const ExpertsCase& given);

  int rows_ = 0;  // of the operation that is being checked
};
FRESCO_ON_EACH_BACKEND(FeedForward);

TEST_P(FeedForward, Projects) {
  for (const auto& [rows, outputs, inputs] : {std::tuple{1, 8, 64}, {17, 108, 320}, {64, 704, 2816}, {130, 196, 704}}) {
    check_projection(rows, outputs, inputs, kBf16);
  }
}

TEST_P(FeedForward, ProjectsByEachEncoding) {
  for (const Encoding encoding : kEncodings) {
    for (const auto& [rows, outputs, inputs] :
         {std::tuple{1, 128, 64}, {7, 256, 8192}, {12, 128, 64}, {52, 384, 2816}, {132, 8192, 64}, {644, 3072, 64}}) {
      check_projection(rows, outputs, inputs, encoding);
    }
  }
}

// With few outputs and so many inputs, the work is divided unevenly among warps. Hopper's FP8 tensor cores drop a sum's
// last bits at each step, so their error grows with the depth, here three times the residual stream's width.
TEST_P(FeedForward, ProjectsLongRows) {
  for (const Encoding encoding : kEncodings) check_projection(70, 128, 131 * 64, encoding, 3 * kBf16Tolerance);
}

TEST_P(FeedForward, LeavesFp8ScalesToTheNextNorm) {
  constexpr int kRows = 64;
  constexpr int kWidth = 256;
  const Placed weight = place(kWidth, kWidth, kFp8);
  if (weight.view.fp8_scales == nullptr) GTEST_SKIP() << "this backend's GEMMs scale their own results";
  const Fp8Rows in = room_for_fp8(kRows, kWidth);
  run(&Backend::add_rms_norm, {.rows = kRows,
                               .width = kWidth,
                               .residual = put(random(area(kRows, kWidth))),
                               .outputs = {{{put(random(kWidth)), room_for<Bf16>(area(kRows, kWidth))}}},
                               .fp8_out = in});
  auto* scaled = room_for<float>(area(kRows, kWidth));
  auto* unscaled = room_for<float>(area(kRows, kWidth));
  auto* sum = room_for<float>(area(kRows, kWidth));
  run(&Backend::linear, {"test", kRows, nullptr, weight.view, scaled, in});
  run(&Backend::linear, {"test", kRows, nullptr, weight.view, unscaled, in, true});
  run(&Backend::add_rms_norm, {.rows = kRows,
                               .width = kWidth,
                               .residual = sum,
                               .branch = {unscaled, nullptr, in.scales, weight.view.fp8_scales}});
  EXPECT_TRUE(is_close(get(sum, area(kRows, kWidth)), get(scaled, area(kRows, kWidth)), 1e-4));
}

TEST_P(FeedForward, RunsAGatedMlp) {
  for (const auto& [rows, hidden, width] : {std::tuple{1, 128, 64}, {37, 384, 832}, {9, 144, 272}}) {
    check_mlp(rows, hidden, width, {kBf16, kBf16});
  }
  for (const Encoding encoding : kEncodings) {
    for (const int rows : {5, 36}) check_mlp(rows, 384, 320, {encoding, encoding});
  }
  check_mlp(36, 384, 320, {kFp8, kBf16});
}

TEST_P(FeedForward, RoutesToTheTopExperts) {
  constexpr int kRows = 19;
  for (const auto& [experts, top_k, hidden] :
       {std::tuple{8, 8, 128}, {44, 1, kMaxHidden}, {128, 8, 2816}, {kMaxExperts, kMaxTopK, 128}}) {
    const Floats router = random(area(experts, hidden));
    const Floats scales = random(experts);
    Floats in = random(area(kRows, hidden));
    std::fill_n(in.begin(), hidden, 0);  // all of this row's scores tie
    auto* out = room_for<Choice>(area(kRows, top_k));
    run(&Backend::route, {kRows, put_bf16(in), put_weight(router, hidden), 0.1F, put(scales), top_k, out});

    for (int row = 0; row < kRows; ++row) {
      const Floats scores = gemv(router, row_of(in, row, hidden));
      std::vector<int> order(experts);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater{}, [&](int expert) { return scores[expert]; });
      double mass = 0;
      for (int k = 0; k < top_k; ++k) mass += std::exp(0.1 * scores[order[k]]);
      const std::vector<Choice> choices = backend_->copy_out(out + area(row, top_k), top_k);
      for (int k = 0; k < top_k; ++k) {
        ASSERT_EQ(choices[k].expert, order[k]);
        ASSERT_NEAR(choices[k].weight, std::exp(0.1 * scores[order[k]]) / mass * scales[order[k]], 1e-4);
      }
    }
  }
}

TEST_P(FeedForward, RoutesNanToDistinctExperts) {
  auto* out = room_for<Choice>(4);
  run(&Backend::route,
      {1, put_bf16(Floats(128, NAN)), put_weight(random(area(8, 128)), 128), 1, put(random(8)), 4, out});
  std::set<int> experts;
  for (const Choice& choice : backend_->copy_out(out, 4)) experts.insert(choice.expert);
  EXPECT_EQ(experts, (std::set{0, 1, 2, 3}));
}

// Expert 0 takes every row, and so several tiles; the last takes none; padding rows hold NaN.
void FeedForward::check_experts(const ExpertsCase& given) {
  const auto& [hidden, width, encodings, offloaded, first_expert, segments] = given;
  constexpr int kExperts = 20;
  constexpr int kTopK = 3;
  const Scene scene = put_batch(segments);
  const int rows = rows_ = scene.packed.shape.rows;
  const PlacedMlp routed = place_mlp(hidden, width, encodings, kExperts, offloaded);
  const PlacedMlp shared = place_mlp(hidden, 192, {encodings.second, encodings.first}, 1);
  Floats in = random(area(rows, hidden));
  const Floats shared_in = random(area(rows, hidden));
  std::vector<Choice> choices;
  std::vector<int> loads(kExperts);
  for (int row = 0; row < rows; ++row) {
    const bool padding = scene.host().rows[row].segment == kPadding;
    if (padding) std::fill_n(&in[area(row, hidden)], hidden, NAN);
    for (const int expert : {1 + row % 3 % 2, 0, 3 + row * row % 13}) {
      choices.push_back({expert, 1});
      if (!padding && expert >= first_expert) loads[expert - first_expert] += 1;
    }
  }
  const Experts op{.batch = scene.device,
                   .in = put_bf16(in),
                   .choices = put(choices),
                   .top_k = kTopK,
                   .experts = kExperts,
                   .weights = routed.view(),
                   .out = room_for<Bf16>(area(rows * kTopK, hidden)),
                   .loads = room_for<int>(kExperts),
                   .shared = {rows, put_bf16(shared_in), shared.view(), room_for<float>(area(rows, hidden))},
                   .first_expert = first_expert};
  run(&Backend::experts, op);

  EXPECT_EQ(backend_->copy_out(op.loads, kExperts), loads);
  const Floats results = get(op.out, area(rows * kTopK, hidden));
  const Floats shared_results = get(op.shared.out, area(rows, hidden));
  for (int row = 0; row < rows; ++row) {
    if (scene.host().rows[row].segment == kPadding) continue;
    SCOPED_TRACE(testing::Message() << "row " << row << ", " << encodings.first.bits << " bits");
    ASSERT_TRUE(is_mlp(row_of(shared_results, row, hidden), shared, row_of(shared_in, row, hidden)));
    for (int choice = row * kTopK; choice < (row + 1) * kTopK; ++choice) {
      if (!op.holds(choices[choice].expert)) continue;
      ASSERT_TRUE(is_mlp(row_of(results, choice, hidden), routed, row_of(in, row, hidden),
                         choices[choice].expert - first_expert, kExperts));
    }
  }
}

TEST_P(FeedForward, RunsExpertsUnderUnevenLoads) {
  for (const Encoding encoding : kEncodings) check_experts({128, 64, {encoding, encoding}});
  check_experts({384, 704, {kFp8, kBf16}});
  if (device() == "cpu") check_experts({704, 320, {affine(3, 32), affine(4, 16)}});
  check_experts({128, 192, {kFp8, kFp8}, false, 0, {{.kind = SegmentKind::prompt, .length = kLatencyBoundRows + 9}}});
}

TEST_P(FeedForward, RunsExpertsForAFewTokens) {
  const auto tokens = [](int count) { return std::vector(count, SegmentSpec{SegmentKind::token, 1}); };
  for (const Encoding encoding : kEncodings) check_experts({128, 64, {encoding, encoding}, false, 0, tokens(3)});
  check_experts({2816, 64, {kFp8, affine(8)}, false, 0, tokens(1)});
  check_experts({384, 704, {kFp8, kBf16}, true, 2, tokens(kFewRows)});
}

TEST(Int8GemmTest, IsExactForWholeInputsAndKeepsZerosAndNan) {
  constexpr int kOutputs = 12 + 8 + 3;
  constexpr int kInputs = 128;
  if (!cpu::has_int8_gemm(affine(4), kInputs)) GTEST_SKIP() << "this processor has no int8 dot products";
  Floats weights(area(kOutputs, kInputs));
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = static_cast<float>(scramble(i) % 100) - 40;
  Floats row(kInputs);
  for (int i = 0; i < kInputs; ++i) row[i] = i % 16 == 0 ? -127 : static_cast<float>(scramble(i) % 255) - 127;
  const std::unique_ptr<Backend> backend = std::move(open_backends({.device = "cpu"}).front());
  for (const Encoding encoding : {affine(3), affine(4), affine(4, 32), affine(3, 16)}) {
    const Matrix matrix = matrix_of(weights, kInputs).recoded(encoding);
    const Weight weight = backend->upload(matrix, {});
    cpu::Scratch input;
    cpu::Scratch output;
    const cpu::Panels in = input.panels(3, kInputs);
    const cpu::Panels out = output.panels(3, kOutputs);
    std::fill_n(in.data, in.stride, 0);
    for (int i = 0; i < kInputs; ++i) in.at(0, i) = in.at(2, i) = row[i];
    in.at(2, 70) = NAN;
    cpu::gemm({weight.view.data, kOutputs, kInputs, kInputs, encoding}, quantise_to_int8(in, kInputs, encoding), out);
    Floats actual(kOutputs);
    unpack_row(out, 0, kOutputs, actual.data());
    EXPECT_TRUE(is_close(actual, gemv(values_of(matrix), row), 1e-5));
    for (int i = 0; i < kOutputs; ++i) EXPECT_TRUE(out.at(1, i) == 0 && std::isnan(out.at(2, i)));
  }
}

TEST_P(FeedForward, RunsAShardsExpertsAlone) { check_experts({128, 64, {kFp8, kFp8}, false, 5}); }

TEST_P(FeedForward, RunsOffloadedExperts) { check_experts({256, 320, {affine(4), kNvfp4}, true}); }

}  // namespace
}  // namespace fresco::test
