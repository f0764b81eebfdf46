#include <algorithm>
#include <cmath>

#include "support/backend_fixture.h"
#include "support/statistics.h"

namespace fresco::test {
namespace {

constexpr int kHidden = 128;
constexpr float kSoftcap = 30;
constexpr float kSoftScale = 11;

Floats logits_of(const Floats& table, std::span<const float> in, float softcap = kSoftcap) {
  Floats logits = gemv(table, in);
  for (float& logit : logits) logit = softcap * std::tanh(logit / softcap);
  return logits;
}

std::vector<double> softmax(const Floats& logits, double temperature) {
  std::vector<double> probabilities(logits.size());
  const float top = std::ranges::max(logits);
  std::ranges::transform(logits, probabilities.begin(),
                         [&](float logit) { return std::exp((logit - top) / temperature); });
  const double mass = std::reduce(probabilities.begin(), probabilities.end());
  for (double& probability : probabilities) probability /= mass;
  return probabilities;
}

double entropy_of(const std::vector<double>& probabilities) {
  double entropy = 0;
  for (const double p : probabilities) entropy -= p > 0 ? p * std::log(p) : 0;
  return entropy;
}

class HeadTest : public OnEachBackend {
 protected:
  Head make_head(const Floats& table, const Floats& in, int length) {
    return {.slots = put_slots(2, length),
            .in = put_bf16(in),
            .table = put_weight(table, kHidden),
            .softcap = kSoftcap,
            .soft_scale = kSoftScale,
            .soft_state = room_for<float>(area(2 * length, kHidden)),
            .ranked = room_for<RankedToken>(area(2 * length, kMaxAlternatives))};
  }

  /// The rows of one canvas after the head has run on it.
  std::vector<CanvasRow> run_canvas(Head op, const Denoising& rule) {
    op.batch = put_batch({{.length = op.slots.length, .denoising = rule}}).device;
    run(&Backend::head, op);
    return get_rows(op.slots, 0, op.slots.length);
  }

  static void check_row(const Floats& table, std::span<const float> in, float schedule, const CanvasRow& row,
                        std::span<const float> soft, float softcap = kSoftcap, double tolerance = 1e-4) {
    const Floats logits = logits_of(table, in, softcap);
    const std::vector<double> probabilities = softmax(logits, schedule);
    const auto argmax = std::ranges::max_element(logits) - logits.begin();
    Floats mixture(kHidden);
    for (int token = 0; token < std::ssize(logits); ++token) {
      const double p = probabilities[token];
      for (int i = 0; i < kHidden; ++i)
        mixture[i] += static_cast<float>(kSoftScale * p * row_of(table, token, kHidden)[i]);
    }
    EXPECT_EQ(row.argmax, argmax);
    EXPECT_EQ(row.sample, argmax);
    EXPECT_NEAR(row.top_logit, logits[argmax], 1e-4);
    EXPECT_NEAR(row.entropy, entropy_of(probabilities), tolerance);
    EXPECT_NEAR(row.confidence, probabilities[argmax], tolerance);
    EXPECT_TRUE(is_close(soft, mixture, std::max(tolerance, kBf16Tolerance)));
  }
};
FRESCO_ON_EACH_BACKEND(HeadTest);

TEST_P(HeadTest, GivesStatisticsAndSelfConditioning) {
  // At a schedule of 0.3, weights do not fit bf16 without their row's top.
  for (const auto& [vocabulary, schedule] :
       {std::pair{5 * 4096 - 64, 0.3F}, {64, 0.4F}, {4096 + 64, 0.4F}, {5 * 4096 - 64, 0.4F}}) {
    const Floats table = random(area(vocabulary, kHidden), 0.4F);
    const Floats in = random(area(64, kHidden));
    const Scene scene = put_batch({{.length = 19, .slot = 1, .denoising = {.schedule = 0.8F, .temperature = 0}},
                                   {.kind = SegmentKind::prompt, .length = 3},
                                   {.length = 2, .slot = 0, .denoising = {.schedule = schedule, .temperature = 0}}});
    Head op = make_head(table, in, 20);
    op.batch = scene.device;
    run(&Backend::head, op);
    for (const Segment& segment : {scene.segments()[0], scene.segments()[2]}) {
      const std::vector<CanvasRow> rows = get_rows(op.slots, segment.slot, segment.length);
      for (int i = 0; i < segment.length; ++i) {
        check_row(table, row_of(in, segment.first_row + i, kHidden), segment.denoising.schedule, rows[i],
                  get(op.soft_state + area(segment.slot * 20 + i, kHidden), kHidden));
      }
    }
  }
}

// An adaptive canvas shares its passes with a plain one. The cases are warm, cold, and a softcap that is too large for
// the plain scale.
TEST_P(HeadTest, OrlChoosesTheScheduleFromThisStepsLogits) {
  constexpr int kRows = 70;
  constexpr int kPlainRows = 3;
  constexpr float kFirst = 0.8F;
  // A card raises bf16 exponentials, each off by up to 2^-8, to the power of 1 / schedule.
  const double tolerance = device() == "cpu" ? 1e-4 : 0x1p-7;
  const Floats table = random(area(4096 + 64, kHidden), 0.2F);
  struct Step {
    float scale;  // larger inputs give a lower entropy
    int accepted_in_three;
  };
  for (const auto& [least, softcap] : {std::pair{0.5F, kSoftcap}, {0.2F, kSoftcap}, {0.5F, 2 * kSoftcap}}) {
    Head op = make_head(table, Floats(kHidden), kRows);
    op.softcap = softcap;
    Denoising rule{.schedule = kFirst, .least_schedule = least, .temperature = 0, .sampler = Sampler::orl};
    double first_entropy = 0;
    double schedule = kFirst;
    for (const auto [scale, accepted_in_three] : {Step{1, 1}, {1.5F, 1}, {1, 2}, {3, 3}}) {
      const Floats in = random(area(128, kHidden), scale);
      std::vector<CanvasRow> rows = get_rows(op.slots, 1, kRows);
      std::vector<double> untempered;
      std::vector<double> counted;
      for (int i = 0; i < kRows; ++i) {
        rows[i].accepted = i % 3 < accepted_in_three;
        untempered.push_back(entropy_of(softmax(logits_of(table, row_of(in, kPlainRows + i, kHidden), softcap), 1)));
        if (rule.step == 0 || !rows[i].accepted || accepted_in_three == 3) counted.push_back(untempered.back());
      }
      const double mean = std::reduce(counted.begin(), counted.end()) / static_cast<double>(counted.size());
      if (rule.step == 0) first_entropy = mean;
      schedule = std::min(schedule, least + (kFirst - least) * std::sqrt(mean / first_entropy));

      backend_->write(op.slots.rows(1), std::as_bytes(std::span(rows)));
      op.in = put_bf16(in);
      op.batch = put_batch({{.length = kPlainRows, .slot = 0, .denoising = {.schedule = 0.6F, .temperature = 0}},
                            {.length = kRows, .slot = 1, .denoising = rule}})
                     .device;
      run(&Backend::head, op);
      const float chosen = backend_->copy_out(&op.slots.status(1), 1).front().schedule;
      ASSERT_NEAR(chosen, schedule, 1e-5) << "step " << rule.step;
      rows = get_rows(op.slots, 1, kRows);
      for (int i = 0; i < kRows; ++i) ASSERT_NEAR(rows[i].untempered_entropy, untempered[i], 1e-4);
      for (const int i : {0, 33, kRows - 1}) {
        check_row(table, row_of(in, kPlainRows + i, kHidden), chosen, rows[i],
                  get(op.soft_state + area(kRows + i, kHidden), kHidden), softcap, tolerance);
      }
      check_row(table, row_of(in, 0, kHidden), 0.6F, get_rows(op.slots, 0, 1).front(), get(op.soft_state, kHidden),
                softcap);
      rule.step += 1;
    }
    EXPECT_LT(schedule, kFirst - 0.1) << "the test must lower the schedule";
  }
}

// The rows that need the GEMM are none, a few, or more than a tile's worth, and lie between certain ones.
TEST_P(HeadTest, ACertainRowTakesItsTopTokensEmbedding) {
  constexpr int kRows = 200;
  const Floats table = random(area(2048 + 64, kHidden), 0.4F);
  for (const auto& [uncertain_in_ten, schedule] : {std::pair{0, 0.7F}, {1, 0.7F}, {8, 0.7F}, {8, 0.3F}}) {
    Floats in = random(area(256, kHidden));
    const auto is_certain = [bound = uncertain_in_ten](int row) { return row * 7 % 10 >= bound; };
    for (int row = 0; row < kRows; ++row) {
      if (is_certain(row)) std::ranges::copy(row_of(table, row, kHidden), &in[area(row, kHidden)]);
    }
    const Head op = make_head(table, in, kRows);
    const std::vector<CanvasRow> rows = run_canvas(op, {.schedule = schedule, .temperature = 0});
    int exact_rows = 0;
    for (int row = 0; row < kRows; ++row) {
      const Floats soft = get(op.soft_state + area(row, kHidden), kHidden);
      check_row(table, row_of(in, row, kHidden), schedule, rows[row], soft);
      if (rows[row].confidence < kCertainProbability || GetParam() == "cuda_sm90") continue;
      for (int i = 0; i < kHidden; ++i) ASSERT_EQ(soft[i], kSoftScale * row_of(table, rows[row].argmax, kHidden)[i]);
      exact_rows += 1;
    }
    EXPECT_TRUE(exact_rows > kRows / 10 || GetParam() == "cuda_sm90");
  }
}

TEST_P(HeadTest, SparseConditioningKeepsTheLikelyTokens) {
  constexpr int kVocabulary = 4096 + 64;
  constexpr int kRows = 7;
  Floats table = random(area(kVocabulary, kHidden));
  Floats in(area(64, kHidden));
  // Row `i` reads channel `i`, in which 3^i tokens have about twice the bound or more, and the others far less.
  for (int row = 0, likely = 1; row < kRows; ++row, likely = std::min(3 * likely, 300)) {
    in[area(row, kHidden) + row] = 1;
    for (int token = 0; token < kVocabulary; ++token)
      table[area(token, kHidden) + row] = (token * 77 + row) % kVocabulary < likely ? 4 : 0;
  }
  Head op = make_head(table, in, kRows);
  op.sparse = true;
  run_canvas(op, {});
  for (int row = 0; row < kRows; ++row) {
    const std::vector<double> probabilities = softmax(logits_of(table, row_of(in, row, kHidden)), 1);
    Floats mixture(kHidden);
    for (int token = 0; token < kVocabulary; ++token) {
      for (int i = 0; i < kHidden && probabilities[token] >= kLeastSparseProbability; ++i)
        mixture[i] += static_cast<float>(kSoftScale * probabilities[token] * row_of(table, token, kHidden)[i]);
    }
    EXPECT_TRUE(is_close(get(op.soft_state + area(row, kHidden), kHidden), mixture, kBf16Tolerance)) << row;
  }
}

TEST_P(HeadTest, ATieGoesToTheLowerToken) {
  Floats table(area(2 * 4096, kHidden));
  for (const int token : {4100, 77, 3000}) table[area(token, kHidden)] = 1;
  const Head op = make_head(table, Floats(area(64, kHidden), 1), 1);
  EXPECT_EQ(run_canvas(op, {.temperature = 0}).front().argmax, 77);
}

TEST_P(HeadTest, RanksTheMostLikelyTokens) {
  for (const int vocabulary : {64, 3 * 4096 + 64}) {
    Floats table = random(area(vocabulary, kHidden), 0.3F);
    const Floats in = random(area(64, kHidden));
    for (const int token : {vocabulary - 1, 5, 6})
      std::copy_n(in.begin(), kHidden, &table[area(token, kHidden)]);  // ties
    const Head op = make_head(table, in, 17);
    run_canvas(op, {.ranked_tokens = kMaxAlternatives});
    for (int row = 0; row < 17; ++row) {
      const Floats logits = logits_of(table, row_of(in, row, kHidden));
      Tokens order(vocabulary);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater{}, [&](Token token) { return logits[token]; });
      const auto ranked = backend_->copy_out(op.ranked + area(row, kMaxAlternatives), kMaxAlternatives);
      for (int rank = 0; rank < kMaxAlternatives; ++rank) {
        ASSERT_EQ(ranked[rank].token, order[rank]) << "row " << row << ", rank " << rank;
        ASSERT_NEAR(ranked[rank].logit, logits[order[rank]], 1e-4);
      }
    }
  }
}

TEST_P(HeadTest, DrawsFollowTheSoftmax) {
  constexpr int kVocabulary = 2 * 4096 + 64;
  constexpr int kRows = 256;
  constexpr float kSchedule = 0.8F;
  const Floats table = random(area(kVocabulary, kHidden), 0.1F);
  const Floats row = random(kHidden);
  Floats in;
  for (int i = 0; i < kRows; ++i) in.insert(in.end(), row.begin(), row.end());
  const Head op = make_head(table, in, kRows);
  const Floats logits = logits_of(table, row);

  const int draws = is_emulated() ? 10 : 40;
  for (const auto& [temperature, sampler] :
       {std::pair{0.5F, Sampler::entropy_bound}, {1.0F, Sampler::entropy_bound}, {0.5F, Sampler::orl}}) {
    std::vector<int> counts(kVocabulary);
    Denoising rule{.seed = 7, .schedule = kSchedule, .temperature = temperature, .sampler = sampler};
    for (; rule.draw < draws; ++rule.draw) {
      for (const CanvasRow& drawn : run_canvas(op, rule)) counts.at(drawn.sample) += 1;
    }
    EXPECT_TRUE(fits(counts, softmax(logits, kSchedule * temperature))) << temperature;
    EXPECT_FALSE(fits(counts, softmax(logits, temperature))) << "the test must notice a forgotten schedule";
  }
}

TEST_P(HeadTest, ATinyTemperatureDrawsTheArgmax) {
  const Head op = make_head(random(area(4096 + 64, kHidden), 0.3F), random(area(64, kHidden)), 64);
  for (const float temperature : {1e-30F, 2e-6F}) {
    for (const CanvasRow& row : run_canvas(op, {.schedule = 0.4F, .temperature = temperature})) {
      EXPECT_EQ(row.sample, row.argmax);
    }
  }
}

TEST_P(HeadTest, ALogitThatIsNotFiniteSpoilsTheEntropyButNotTheIds) {
  constexpr int kVocabulary = 4096 + 64;
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (const int token : {0, kVocabulary - 1}) {
      Floats table = random(area(kVocabulary, kHidden), 0.1F);
      table[area(token, kHidden)] = bad;
      const Head op = make_head(table, Floats(area(64, kHidden), 1), 1);
      for (const Sampler sampler : {Sampler::entropy_bound, Sampler::orl}) {
        const CanvasRow row = run_canvas(op, {.sampler = sampler}).front();
        EXPECT_TRUE(std::isnan(row.entropy)) << bad << " at " << token;
        EXPECT_TRUE(row.argmax >= 0 && row.argmax < kVocabulary && row.sample >= 0 && row.sample < kVocabulary);
      }
    }
  }
}

}  // namespace
}  // namespace fresco::test
