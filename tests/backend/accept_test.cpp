#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "support/backend_fixture.h"
#include "support/statistics.h"

namespace fresco::test {
namespace {

using testing::ElementsAre;

constexpr int kVocabulary = 1000;
constexpr int kLength = 300;

/// What the head found for one row.
struct Found {
  Token token = 0;
  float entropy = 0;
  float confidence = 0;
};

class AcceptTest : public OnEachBackend {
 protected:
  void SetUp() override {
    OnEachBackend::SetUp();
    if (!IsSkipped()) slots_ = put_slots(2, kLength);
  }

  /// Returns the next step's input. Each row has drawn `sample`, or else its argmax.
  Tokens step(const Denoising& rule, const std::vector<Found>& found, std::optional<Token> sample = {}) {
    const int length = static_cast<int>(found.size());
    std::vector<CanvasRow> rows = get_rows(slots_, 1, length);
    for (int i = 0; i < length; ++i) {
      rows[i].argmax = found[i].token;
      rows[i].sample = sample.value_or(found[i].token);
      rows[i].entropy = found[i].entropy;
      rows[i].confidence = found[i].confidence;
    }
    backend_->write(slots_.rows(1), std::as_bytes(std::span(rows)));
    const Scene scene =
        put_batch({{.kind = SegmentKind::prompt, .length = 2}, {.length = length, .slot = 1, .denoising = rule}});
    run(&Backend::accept, {scene.device, slots_, kVocabulary});
    Tokens next;
    for (const CanvasRow& row : get_rows(slots_, 1, length)) next.push_back(row.next);
    return next;
  }

  CanvasStatus status() { return backend_->copy_out(&slots_.status(1), 1).front(); }

 private:
  CanvasSlots slots_;
};
FRESCO_ON_EACH_BACKEND(AcceptTest);

Token debug_noise(int row, int draw) { return ((row + 1) * 7919 + draw * 104729) % kVocabulary; }

TEST_P(AcceptTest, TheEntropyBoundTakesTheSurestRows) {
  std::vector<Found> found(kLength);
  std::vector<int> order(kLength);
  for (int i = 0; i < kLength; ++i) {
    found[i] = {.token = kVocabulary + i, .entropy = static_cast<float>(generator_() % 40) / 1024};  // ties, exact sums
    order[i] = i;
  }
  std::ranges::stable_sort(order, {}, [&](int row) { return found[row].entropy; });
  Tokens expected(kLength);
  float before = 0;
  for (const int row : order) {
    expected[row] = before <= 0.5F ? found[row].token : debug_noise(row, 3);
    before += found[row].entropy;
  }
  EXPECT_EQ(step({.draw = 3, .entropy_bound = 0.5F, .debug_noise = true}, found), expected);
}

TEST_P(AcceptTest, TheEntropyBoundAlwaysTakesOneRowAndForgetsIt) {
  Denoising rule{.entropy_bound = 0.1F, .debug_noise = true};
  EXPECT_THAT(step(rule, {{1, 5}, {2, 4}, {3, 4}}), ElementsAre(debug_noise(0, 0), 2, debug_noise(2, 0)));
  rule.step = 1;
  EXPECT_THAT(step(rule, {{1, 3}, {2, 4}, {3, 4}}), ElementsAre(1, debug_noise(1, 0), debug_noise(2, 0)));
}

TEST_P(AcceptTest, RevealedRowsKeepTheirTokenForTheBlock) {
  Denoising rule{.threshold = 0.9F, .sampler = Sampler::confidence_threshold, .debug_noise = true};
  EXPECT_THAT(step(rule, {{1, 1, 0.9F}, {2, 1, 0.5F}, {3, 1, 0.99F}, {4, 1, 0.5F}}),
              ElementsAre(1, debug_noise(1, 0), 3, debug_noise(3, 0)));
  rule.step = 1;  // none reaches the threshold: the surest unrevealed row goes, the lowest on a tie
  EXPECT_THAT(step(rule, {{5, 1, 0.1F}, {6, 1, 0.5F}, {7, 1, 0.99F}, {8, 1, 0.5F}}),
              ElementsAre(1, 6, 3, debug_noise(3, 0)));
  EXPECT_FALSE(status().settled);
  rule.step = 2;
  EXPECT_THAT(step(rule, {{9, 1, 0.1F}, {9, 1, 0.1F}, {9, 1, 0.1F}, {9, 1, 0.1F}}), ElementsAre(1, 6, 3, 9));
  EXPECT_TRUE(status().settled);
  rule.step = 0;
  EXPECT_THAT(step(rule, {{2, 1, 0.1F}, {2, 1, 0.2F}}), ElementsAre(debug_noise(0, 0), 2));
}

TEST_P(AcceptTest, FrozenRowsKeepTheirArgmaxAndSpendNoneOfTheBound) {
  constexpr Token kSample = 999;
  Denoising rule{.entropy_bound = 0.5F, .calm_entropy = 9, .debug_noise = true, .freezes = true};
  EXPECT_THAT(step(rule, {{1, 0.75F}, {2, 1}, {3, 1}, {4, 0.25F}, {5, 2}}, kSample),
              ElementsAre(1, debug_noise(1, 0), debug_noise(2, 0), 4, debug_noise(4, 0)));
  rule.step = 1;
  EXPECT_THAT(step(rule, {{6, 0.375F}, {7, 0.5F}, {8, 1}, {9, 7}, {5, 2}}, kSample),
              ElementsAre(1, 7, 8, 4, debug_noise(4, 0)));
  EXPECT_FALSE(status().settled) << "the canvas is calm, but a row is still open";
  rule.step = 2;
  EXPECT_THAT(step(rule, {{6, 1}, {6, 1}, {6, 1}, {6, 1}, {6, 8}}, kSample), ElementsAre(1, 7, 8, 4, 6));
  EXPECT_TRUE(status().settled);
  rule.step = 3;
  rule.freezes = false;
  EXPECT_THAT(step(rule, {{2, 2}, {2, 1}}, kSample), ElementsAre(debug_noise(0, 0), kSample)) << "a block can thaw";
}

TEST_P(AcceptTest, OrlAcceptsByTheEntropyBound) {
  EXPECT_THAT(step({.entropy_bound = 1, .sampler = Sampler::orl, .debug_noise = true}, {{1, 5}, {2, 4}, {3, 1}}),
              ElementsAre(debug_noise(0, 0), 2, 3));
}

TEST_P(AcceptTest, SettlesWhenStableAndConfident) {
  const auto settles = [&](int index, Token token, float entropy) {
    step({.step = index, .stable_steps = 2, .calm_entropy = 0.005F}, {{1, 0}, {token, entropy}});
    return status().settled;
  };
  EXPECT_FALSE(settles(0, 5, 0));
  EXPECT_FALSE(settles(1, 5, 0));
  EXPECT_FALSE(settles(2, 5, 0.011F));
  EXPECT_TRUE(settles(3, 5, 0.009F));
  EXPECT_FALSE(settles(0, 5, 0)) << "a new block inherits nothing";
  EXPECT_FALSE(settles(1, 5, 0));
  EXPECT_FALSE(settles(2, 6, 0));
}

TEST_P(AcceptTest, ANanFailsOneStepOnly) {
  step({}, {{1, 0}, {2, NAN}});
  EXPECT_TRUE(status().failed);
  step({}, {{1, 0}, {2, 0}});
  EXPECT_FALSE(status().failed);
}

TEST_P(AcceptTest, NoiseIsUniformAndFollowsTheSeed) {
  const std::vector<Found> unsure(kLength, {.entropy = 9});
  std::vector<int> counts(kVocabulary);
  for (int draw = 0; draw < 100; ++draw) {
    const Tokens next = step({.seed = 5, .draw = draw}, unsure);
    for (const Token token : std::span(next).subspan(1)) counts.at(token) += 1;  // row 0 is accepted
  }
  EXPECT_TRUE(fits(counts, std::vector(kVocabulary, 1.0 / kVocabulary)));
  EXPECT_EQ(step({.seed = 5}, unsure), step({.seed = 5}, unsure));
  EXPECT_NE(step({.seed = 5, .draw = 1}, unsure), step({.seed = 6}, unsure));
}

}  // namespace
}  // namespace fresco::test
