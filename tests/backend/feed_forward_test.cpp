#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

using FeedForward = OnEachBackend;
FRESCO_ON_EACH_BACKEND(FeedForward);

/// CUDA rounds an MLP's middle, and each expert's result, to bf16.
constexpr double kMlpTolerance = 2 * kBf16Tolerance;

Floats mlp(std::span<const float> gate_up, std::span<const float> down, std::span<const float> in) {
  const Floats both = product(gate_up, in);
  Floats middle(both.size() / 2);
  for (std::size_t i = 0; i < middle.size(); ++i) {
    const double x = both[i];
    const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    middle[i] = static_cast<float>(gelu * both[middle.size() + i]);
  }
  return product(down, middle);
}

TEST_P(FeedForward, Projects) {
  for (const auto& [rows, outputs, inputs] : {std::tuple{1, 8, 64}, {17, 108, 320}, {64, 704, 2816}, {130, 196, 704}}) {
    const Floats weight = random(area(outputs, inputs));
    const Floats in = random(area(rows, inputs));
    auto* out = room_for<float>(area(rows, outputs));
    run(&Backend::linear, {"test", rows, put_bf16(in), put_weight(weight, inputs), out});
    const Floats actual = get(out, area(rows, outputs));
    for (int row = 0; row < rows; ++row) {
      ASSERT_TRUE(is_close(row_of(actual, row, outputs), product(weight, row_of(in, row, inputs)), 1e-4)) << rows;
    }
  }
}

TEST_P(FeedForward, RunsAGatedMlp) {
  for (const auto& [rows, hidden, width] : {std::tuple{1, 128, 64}, {37, 384, 832}, {9, 144, 272}}) {
    const Floats gate_up = random(area(2 * width, hidden), 0.2F);
    const Floats down = random(area(hidden, width));
    const Floats in = random(area(rows, hidden));
    auto* out = room_for<float>(area(rows, hidden));
    run(&Backend::gated_mlp, {rows, put_bf16(in), {put_weight(gate_up, hidden), put_weight(down, width)}, out});
    const Floats actual = get(out, area(rows, hidden));
    for (int row = 0; row < rows; ++row) {
      ASSERT_TRUE(is_close(row_of(actual, row, hidden), mlp(gate_up, down, row_of(in, row, hidden)), kMlpTolerance));
    }
  }
}

TEST_P(FeedForward, RoutesToTheTopExperts) {
  constexpr int kRows = 19;
  constexpr int kHidden = 128;
  for (const auto& [experts, top_k] : {std::pair{8, 8}, {44, 1}, {128, 8}, {kMaxExperts, kMaxTopK}}) {
    const Floats router = random(area(experts, kHidden));
    const Floats scales = random(experts);
    Floats in = random(area(kRows, kHidden));
    std::fill_n(in.begin(), kHidden, 0);  // all of this row's scores tie
    auto* out = room_for<Choice>(area(kRows, top_k));
    run(&Backend::route, {kRows, put_bf16(in), put_weight(router, kHidden), 0.1F, put(scales), top_k, out});

    for (int row = 0; row < kRows; ++row) {
      const Floats scores = product(router, row_of(in, row, kHidden));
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
TEST_P(FeedForward, SumsExpertsUnderUnevenLoads) {
  constexpr int kExperts = 40;
  constexpr int kTopK = 3;
  for (const auto& [hidden, width] : {std::pair{128, 64}, {384, 704}}) {
    const Scene scene = put_batch({{.length = 37}, {.kind = SegmentKind::prompt, .length = 100}});
    const int rows = scene.packed.shape.rows;
    const Floats gate_up = random(area(kExperts * 2 * width, hidden), 0.1F);
    const Floats down = random(area(kExperts * hidden, width));
    Floats in = random(area(rows, hidden));
    std::vector<Choice> choices;
    std::vector<int> loads(kExperts);
    for (int row = 0; row < rows; ++row) {
      const bool padding = scene.host().rows[row].segment == kPadding;
      if (padding) std::fill_n(&in[area(row, hidden)], hidden, NAN);
      for (const int expert : {1 + row % 2, 0, 3 + row * row % (kExperts - 4)}) {
        choices.push_back({expert, random(1).front()});
        loads[expert] += padding ? 0 : 1;
      }
    }
    const Experts op{.batch = scene.device,
                     .in = put_bf16(in),
                     .choices = put(choices),
                     .top_k = kTopK,
                     .experts = kExperts,
                     .weights = {put_weight(gate_up, hidden), put_weight(down, width)},
                     .out = put(random(area(rows, hidden))),
                     .loads = room_for<int>(kExperts)};
    run(&Backend::experts, op);

    EXPECT_EQ(backend_->copy_out(op.loads, kExperts), loads);
    const Floats actual = get(op.out, area(rows, hidden));
    for (int row = 0; row < rows; ++row) {
      if (scene.host().rows[row].segment == kPadding) continue;
      Floats expected(hidden);
      for (const auto& [expert, weight] : std::span(choices).subspan(area(row, kTopK), kTopK)) {
        const Floats result = mlp(row_of(gate_up, expert, 2 * width * hidden), row_of(down, expert, hidden * width),
                                  row_of(in, row, hidden));
        for (int i = 0; i < hidden; ++i) expected[i] += weight * result[i];
      }
      ASSERT_TRUE(is_close(row_of(actual, row, hidden), expected, kMlpTolerance)) << "row " << row;
    }
  }
}

}  // namespace
}  // namespace fresco::test
