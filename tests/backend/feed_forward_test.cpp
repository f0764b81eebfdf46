#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "backend/cpu/gemm.h"
#include "quant/rounding.h"
#include "quant/small_floats.h"
#include "runtime/devices.h"
#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

using Use = WeightRole::Use;

constexpr std::array kEncodings{kBf16,         kFp8,       kNvfp4,    kMxfp4,       kIq4,
                                centred(3),    centred(6), affine(3), affine(4),    affine(4, 32),
                                affine(5, 32), affine(6),  affine(8), affine(8, 16)};

/// An MLP's intermediate values and an expert's result may each be rounded to bf16.
constexpr double kMlpTolerance = 2 * kBf16Tolerance;

/// Half precision has 11 significant bits, and no step below 2^-24.
float rounded_to_half(float value) {
  const float step = std::ldexp(1.0F, std::max(std::ilogb(value), -14) - 10);
  return std::nearbyint(value / step) * step;
}

/// Integer codes are decoded by a multiply-add in half precision, which a software device does not fuse.
Floats values_in_half(const Matrix& matrix, bool is_fused) {
  const Encoding encoding = matrix.encoding();
  Floats values = values_of(matrix);
  EncodedRow row;
  for (int index = 0; index < matrix.rows() && encoding.is_integer() && !is_fused; ++index) {
    matrix.read(index, row);
    for (int column = 0; column < row.columns; ++column) {
      const int group = column / encoding.group;
      const float offset =
          row.offsets.empty() ? -row.scales[group] * static_cast<float>(encoding.middle_code()) : row.offsets[group];
      float& value = values[area(index, row.columns) + column];
      value = rounded_to_half(value - offset) + offset;
    }
  }
  std::ranges::transform(values, values.begin(), rounded_to_half);
  return values;
}

/// A weight in the backend, and the values that it stands for.
struct Placed {
  WeightView view;
  Floats values;
  int int8_group = 0;  ///< If its input is rounded to int8, how many values share a scale.
};

struct PlacedMlp {
  Placed gate_up;
  Placed down;

  [[nodiscard]] MlpView view() const { return {gate_up.view, down.view}; }
};

class FeedForward : public OnEachBackend {
 protected:
  /// Rows and groups differ in size, so that a misplaced scale shows.
  Matrix make(int rows, int columns, Encoding encoding, float deviation) {
    Floats values = random(area(rows, columns), deviation);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] *= 0.5F + 0.25F * static_cast<float>(scramble(i / 16) % 3 + i / columns % 3);
    return matrix_of(values, columns).recoded(encoding);
  }

  static Placed placed(const Matrix& matrix, const WeightView& view, int experts) {
    const Encoding encoding = matrix.encoding();
    const Floats values = values_of(matrix);
    if (view.multiplies_int8) return {view, values, kInt8Group};
    if (device() == "cpu" && experts > 1 && cpu::has_int8_gemm(encoding, view.columns))
      return {view, values, encoding.group};
    if (GetParam() == "vulkan_matrix") return {view, values_in_half(matrix, !is_emulated())};
    if (device() == "vulkan") return {view, values};
    // Tensor cores and some processors take bf16, to which values with a group's scale are rounded.
    const bool is_rounded =
        (device() == "cuda" || cpu::has_bf16_gemm()) && encoding.group > 0 && !encoding.has_row_scale();
    return {view, is_rounded ? values_of(matrix_of(values, view.columns)) : values};
  }

  Placed place(int rows, int columns, Encoding encoding, const WeightRole& role = {}, float deviation = 1) {
    const Matrix matrix = make(rows, columns, encoding, deviation);
    return placed(matrix, put_weight(matrix, role), role.experts);
  }

  /// With `resident`, the device has room for only so many of the experts.
  PlacedMlp place_mlp(int hidden, int width, std::pair<Encoding, Encoding> encodings, int experts,
                      std::optional<int> resident = {}) {
    const Matrix gate_up = make(experts * 2 * width, hidden, encodings.first, 0.1F);
    const Matrix down = make(experts * hidden, width, encodings.second, 1);
    const MlpView view = put_mlp(gate_up, down, experts, resident);
    return {placed(gate_up, view.gate_up, experts), placed(down, view.down, experts)};
  }

  /// One of `parts` equal parts of the weight times a row, which is rounded as operations.h says.
  [[nodiscard]] Floats times(const Placed& weight, std::span<const float> row, int part = 0, int parts = 1) const {
    Floats in(row.begin(), row.end());
    if (weight.view.takes_fp8) {
      const float scale = peak_of(in) * (1 / kLargestE4m3);
      for (float& value : in) value = from_e4m3(to_e4m3(value * (1 / scale))) * scale;
    }
    for (std::size_t first = 0; weight.int8_group > 0 && first < in.size(); first += weight.int8_group) {
      const std::span group = std::span(in).subspan(first, weight.int8_group);
      float scale = peak_of(group) * (1.0F / 127);
      // A card keeps 16 bits of it.
      if (weight.view.multiplies_int8) scale = std::bit_cast<float>(std::bit_cast<std::uint32_t>(scale) & ~0xFFU);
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
      if (mlp.down.view.multiplies_int8) middle[i] = to_float(to_bf16(middle[i]));  // which decides its int8
    }
    return is_bf16_of(actual, times(mlp.down, middle, expert, experts), kMlpTolerance);
  }

  void check_plain_projection(int rows, int outputs, int inputs) {
    const Placed weight = place(outputs, inputs, kBf16);
    const Floats in = random(area(rows, inputs));
    Linear op{"test", rows, {put_bf16(in)}, weight.view, room_for<Bf16>(area(rows, outputs))};
    run(&Backend::linear, op);
    op.float_out = room_for<float>(area(rows, outputs));
    run(&Backend::linear, op);
    const Floats rounded = get(op.out, area(rows, outputs));
    const Floats exact = get(op.float_out, area(rows, outputs));
    for (int row = 0; row < rows; ++row) {
      const Floats expected = times(weight, row_of(in, row, inputs));
      ASSERT_TRUE(is_close(row_of(exact, row, outputs), expected, 1e-4)) << "row " << row << " of " << rows;
      ASSERT_TRUE(is_bf16_of(row_of(rounded, row, outputs), expected, 1e-4)) << "row " << row << " of " << rows;
    }
  }

  void check_projection(int rows, int outputs, int inputs, Encoding encoding, double fp8_tolerance = kBf16Tolerance) {
    const Placed weight = place(outputs, inputs, encoding, {Use::projection});
    const Floats in = random(area(rows, inputs));
    auto* out = room_for<Bf16>(area(rows, outputs));
    run(&Backend::linear, {"test", rows, put_input(in, weight.view), weight.view, out});
    const Floats actual = get(out, area(rows, outputs));
    const int stride = actual.size() > 2'000'000 ? 7 : 1;  // some rows of the largest cases, to save time
    for (int row = rows - 1; row >= 0; row -= stride) {
      ASSERT_TRUE(is_bf16_of(row_of(actual, row, outputs), times(weight, row_of(in, row, inputs)),
                             weight.view.takes_fp8 ? fp8_tolerance : 1e-4))
          << encoding.bits << " bits in groups of " << encoding.group << ", row " << row << " of " << rows;
    }
  }

  void check_mlp(int rows, int hidden, const PlacedMlp& mlp) {
    const Floats in = random(area(rows, hidden));
    auto* out = room_for<Bf16>(area(rows, hidden));
    run(&Backend::gated_mlp, {rows, put_input(in, mlp.gate_up.view), mlp.view(), out});
    const Floats actual = get(out, area(rows, hidden));
    for (int row = 0; row < rows; ++row) {
      ASSERT_TRUE(is_mlp(row_of(actual, row, hidden), mlp, row_of(in, row, hidden)))
          << mlp.down.view.encoding.bits << " bits";
    }
  }

  struct ExpertsCase {
    int hidden;
    int width;
    std::pair<Encoding, Encoding> encodings;
    std::optional<int> resident;
    int first_expert = 0;
    std::vector<SegmentSpec> segments{{.length = 37}, {.kind = SegmentKind::prompt, .length = 100}};
  };
  void check_experts(const ExpertsCase& given);

  /// The residual's values are 1 and -1, so the norm leaves each row as the norm weight with some signs flipped.
  Route route_of_signs(const Scene& scene, const Floats& signs, const Floats& norm_weight, const Floats& router,
                       int top_k) {
    const auto hidden = static_cast<int>(norm_weight.size());
    const int rows = scene.packed.shape.rows;
    const auto experts = static_cast<int>(router.size() / hidden);
    const auto output = [&] { return AddRmsNorm::Output{put(norm_weight), {room_for<Bf16>(signs.size())}}; };
    return {.batch = scene.device,
            .norm = {.rows = rows,
                     .width = hidden,
                     .epsilon = kEpsilon,
                     .residual = put(signs),
                     .branch = {room_for<Bf16>(signs.size()), put(norm_weight)},
                     .outputs = {output(), output(), output()}},
            .router = put_weight(router, hidden),
            .score_scale = 0.1F,
            .expert_scales = put(Floats(experts, 1)),
            .routing = room_for_routing(rows, experts, top_k)};
  }
};
FRESCO_ON_EACH_BACKEND(FeedForward);

TEST_P(FeedForward, Projects) {
  for (const auto& [rows, outputs, inputs] :
       {std::tuple{1, 8, 64}, {17, 108, 320}, {64, 704, 2816}, {130, 196, 704}, {300, 520, 72}}) {
    check_plain_projection(rows, outputs, inputs);
  }
}

TEST_P(FeedForward, ProjectsByEachEncoding) {
  for (const Encoding encoding : kEncodings) {
    const bool takes_large_cases = encoding == kBf16 || encoding == affine(8) || !is_emulated();
    for (const auto& [rows, outputs, inputs] : {std::tuple{1, 128, 64},
                                                {7, 256, 8192},
                                                {12, 128, 64},
                                                {52, 384, 2816},
                                                {132, 8192, 64},
                                                {644, 3072, 64},
                                                {300, 8192, 384},
                                                {1030, 4096, 128}}) {
      if (rows < 100 || takes_large_cases) check_projection(rows, outputs, inputs, encoding);
    }
  }
}

// With few outputs and so many inputs, the work is divided unevenly among warps. Hopper's FP8 tensor cores drop a sum's
// last bits at each step, so their error grows with the depth, here three times the residual stream's width.
TEST_P(FeedForward, ProjectsLongRows) {
  for (const Encoding encoding : kEncodings) check_projection(70, 128, 130 * 64, encoding, 3 * kBf16Tolerance);
}

// Gemma's activations have a few channels that are a thousand times the rest. In int8, each may cost the other channels
// of its group, and no more. Their weights are zero here, so that nothing hides the loss.
TEST_P(FeedForward, KeepsSmallChannelsBesideHugeOnes) {
  constexpr int kRows = 9;
  constexpr int kOutputs = 128;
  constexpr int kInputs = 2816;
  constexpr std::array kHuge{70, 2000};
  for (const Encoding encoding : {affine(4), affine(8, 32), kNvfp4, centred(6)}) {
    Floats weights = random(area(kOutputs, kInputs));
    Floats in = random(area(kRows, kInputs));
    for (const int channel : kHuge) {
      for (int row = 0; row < kRows; ++row) in[area(row, kInputs) + channel] = row % 2 == 0 ? 1024 : -1024;
      for (int row = 0; row < kOutputs; ++row) weights[area(row, kInputs) + channel] = 0;
    }
    const Matrix matrix = matrix_of(weights, kInputs).recoded(encoding);
    auto* out = room_for<Bf16>(area(kRows, kOutputs));
    run(&Backend::linear, {"test", kRows, {put_bf16(in)}, put_weight(matrix, {Use::projection}), out});
    const Floats actual = get(out, area(kRows, kOutputs));
    weights = values_of(matrix);
    double squared_error = 0;
    for (int row = 0; row < kRows; ++row) {
      const Floats exact = gemv(weights, row_of(in, row, kInputs));
      for (int i = 0; i < kOutputs; ++i) squared_error += std::pow(actual[area(row, kOutputs) + i] - exact[i], 2);
    }
    // Each lost channel adds 1 to the variance of an output.
    EXPECT_LT(squared_error / kRows / kOutputs, 1.25 * kHuge.size() * kInt8Group) << encoding.bits << " bits";
  }
}

TEST_P(FeedForward, PassesOnAnInputThatIsNotFinite) {
  for (const Encoding encoding : {affine(4), kNvfp4}) {
    Floats in = random(area(3, 128));
    in[100] = NAN;
    in[128 + 3] = INFINITY;
    auto* out = room_for<Bf16>(area(3, 128));
    run(&Backend::linear, {"test", 3, {put_bf16(in)}, place(128, 128, encoding, {Use::projection}).view, out});
    const Floats actual = get(out, area(3, 128));
    for (int i = 0; i < std::ssize(actual); ++i) ASSERT_EQ(std::isfinite(actual[i]), i >= 2 * 128) << i;
  }
}

TEST_P(FeedForward, RunsAGatedMlp) {
  for (const auto& [rows, hidden, width] : {std::tuple{1, 128, 64}, {37, 384, 832}, {9, 144, 272}, {2600, 64, 64}}) {
    check_mlp(rows, hidden, {place(2 * width, hidden, kBf16, {}, 0.1F), place(hidden, width, kBf16)});
  }
  for (const Encoding encoding : kEncodings) {
    for (const int rows : {5, 36}) check_mlp(rows, 384, place_mlp(384, 320, {encoding, encoding}, 1));
  }
  check_mlp(36, 384, place_mlp(384, 320, {kFp8, kBf16}, 1));
}

TEST_P(FeedForward, RoutesToTheTopExperts) {
  constexpr int kRows = 19;
  for (const auto& [experts, top_k, hidden] :
       {std::tuple{8, 8, 128}, {44, 1, kMaxHidden}, {44, 3, 256}, {128, 8, 2816}, {kMaxExperts, kMaxTopK, 128}}) {
    Floats router = random(area(experts, hidden));
    std::copy_n(router.begin(), 2 * hidden, &router[area(5, hidden)]);  // two pairs of experts tie
    const Floats scales = random(experts);
    const Floats norm_weight = random(hidden);
    Floats signs = random(area(kRows, hidden));
    for (float& sign : signs) sign = std::copysign(1.0F, sign);
    Route op = route_of_signs(put_batch({{.length = kRows}}, 1), signs, norm_weight, router, top_k);
    op.expert_scales = put(scales);
    run(&Backend::route, op);

    for (int row = 0; row < kRows; ++row) {
      const Floats scores = gemv(router, normed(row_of(signs, row, hidden), norm_weight));
      std::vector<int> order(experts);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater{}, [&](int expert) { return scores[expert]; });
      double mass = 0;
      for (int k = 0; k < top_k; ++k) mass += std::exp(0.1 * scores[order[k]]);
      const std::vector<Choice> choices = backend_->copy_out(op.routing.choices + area(row, top_k), top_k);
      for (int k = 0; k < top_k; ++k) {
        ASSERT_EQ(choices[k].expert, order[k]);
        ASSERT_NEAR(choices[k].weight, std::exp(0.1 * scores[order[k]]) / mass * scales[order[k]], 1e-4);
      }
    }
  }
}

TEST_P(FeedForward, NormsTheRowsThatItRoutesAndListsThem) {
  constexpr int kExperts = 20;
  constexpr int kTopK = 3;
  const Scene scene = put_batch({{.length = 37}, {.kind = SegmentKind::prompt, .length = 700}});
  const int rows = scene.packed.shape.rows;
  for (const int hidden : {384, 2816}) {
    const Floats residual = random(area(rows, hidden), 5);
    const Floats branch = random(area(rows, hidden), 30);
    const std::array norm_weights{random(hidden), random(hidden), random(hidden)};
    Route op = route_of_signs(scene, residual, random(hidden), random(area(kExperts, hidden)), kTopK);
    op.norm.branch = {put_bf16(branch), put(norm_weights[2])};
    for (int i = 0; i < 2; ++i) op.norm.outputs[i].norm_weight = put(norm_weights[i]);
    GemmInput& second = op.norm.outputs[1].to;
    if (backend_->traits().has_fp8) second = room_for_fp8(rows, hidden);
    run(&Backend::route, op);

    const std::vector<Choice> choices = backend_->copy_out(op.routing.choices, area(rows, kTopK));
    std::vector<std::set<std::pair<int, int>>> lists(kExperts);
    for (int row = 0; row < rows; ++row) {
      if (scene.host().rows[row].segment == kPadding) continue;
      for (int choice = row * kTopK; choice < (row + 1) * kTopK; ++choice)
        lists.at(choices[choice].expert).emplace(row, choice);
      Floats sum = normed(row_of(branch, row, hidden), norm_weights[2]);
      std::ranges::transform(sum, row_of(residual, row, hidden), sum.begin(), std::plus{});
      const auto output = [&](int i) { return get(op.norm.outputs[i].to.values + area(row, hidden), hidden); };
      ASSERT_TRUE(is_close(get(op.norm.residual + area(row, hidden), hidden), sum, 1e-5));
      ASSERT_TRUE(is_bf16_of(output(0), normed(sum, norm_weights[0]), 1e-5));
      const Floats expected = normed(sum, norm_weights[1]);
      ASSERT_TRUE(second.is_fp8() ? is_rounding_of(second, row, expected) : is_bf16_of(output(1), expected, 1e-5));
    }
    const std::vector<int> loads = backend_->copy_out(op.routing.loads, kExperts);
    for (int expert = 0; expert < kExperts; ++expert) {
      ASSERT_EQ(loads[expert], lists[expert].size());
      const std::vector<int> listed_rows = backend_->copy_out(op.routing.listed_rows + area(expert, rows), rows);
      const std::vector<int> listed_choices = backend_->copy_out(op.routing.listed_choices + area(expert, rows), rows);
      for (int i = 0; i < loads[expert]; ++i) EXPECT_EQ(lists[expert].erase({listed_rows[i], listed_choices[i]}), 1);
    }
  }
}

TEST_P(FeedForward, RoutesNanToDistinctExperts) {
  for (const int hidden : {128, 256}) {
    const Route op =
        route_of_signs(put_batch({{.length = 1}}, 1), Floats(hidden, NAN), random(hidden), random(area(8, hidden)), 4);
    run(&Backend::route, op);
    std::set<int> experts;
    for (const Choice& choice : backend_->copy_out(op.routing.choices, 4)) experts.insert(choice.expert);
    EXPECT_EQ(experts, (std::set{0, 1, 2, 3}));
  }
}

// Expert 0 takes every row, and so several tiles; the last takes none; padding rows hold NaN.
void FeedForward::check_experts(const ExpertsCase& given) {
  const auto& [hidden, width, encodings, resident, first_expert, segments] = given;
  constexpr int kExperts = 20;
  constexpr int kTopK = 3;
  const Scene scene = put_batch(segments);
  const int rows = scene.packed.shape.rows;
  const PlacedMlp routed = place_mlp(hidden, width, encodings, kExperts, resident);
  const PlacedMlp shared = place_mlp(hidden, 192, {encodings.second, encodings.first}, 1);
  Floats in = random(area(rows, hidden));
  const Floats shared_in = random(area(rows, hidden));
  std::vector<Choice> choices;
  for (int row = 0; row < rows; ++row) {
    const bool padding = scene.host().rows[row].segment == kPadding;
    if (padding) std::fill_n(&in[area(row, hidden)], hidden, NAN);
    for (const int expert : {1 + row % 3 % 2, 0, 3 + row * row % 13}) choices.push_back({expert, 1});
  }
  Route route = route_of_signs(scene, Floats(area(rows, 128), 1), random(128), random(area(kExperts + 8, 128)), kTopK);
  route.pinned = put(choices);
  run(&Backend::route, route);
  const Experts op{
      .in = put_input(in, routed.gate_up.view),
      .routing = route.routing,
      .experts = kExperts,
      .weights = routed.view(),
      .out = room_for<Bf16>(area(rows * kTopK, hidden)),
      .shared = {rows, put_input(shared_in, shared.gate_up.view), shared.view(), room_for<Bf16>(area(rows, hidden))},
      .first_expert = first_expert};
  run(&Backend::experts, op);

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
  check_experts({128, 192, {kFp8, kFp8}, {}, 0, {{.kind = SegmentKind::prompt, .length = 713}}});
}

TEST_P(FeedForward, RunsExpertsForAFewTokens) {
  const auto tokens = [](int count) { return std::vector(count, SegmentSpec{SegmentKind::token, 1}); };
  for (const Encoding encoding : kEncodings) check_experts({128, 64, {encoding, encoding}, {}, 0, tokens(3)});
  check_experts({2816, 64, {kFp8, affine(8)}, {}, 0, tokens(1)});
  check_experts({384, 704, {kFp8, kBf16}, 3, 2, tokens(kFewRows)});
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

TEST_P(FeedForward, RunsAShardsExpertsAlone) { check_experts({128, 64, {kFp8, kFp8}, {}, 5}); }

TEST_P(FeedForward, RunsOffloadedExperts) {
  for (const int resident : {0, 5, 19}) check_experts({256, 320, {affine(4), kNvfp4}, resident});
}

TEST_P(FeedForward, RunsAnMlpThatWaitsInHostRam) {
  const WeightRole offloaded{.offloaded = true};
  check_mlp(9, 144, {place(2 * 272, 144, kBf16, offloaded, 0.1F), place(144, 272, kBf16, offloaded)});
}

}  // namespace
}  // namespace fresco::test
