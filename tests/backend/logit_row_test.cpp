#include "backend/cpu/logit_row.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

namespace fresco::test {
namespace {

constexpr int kVocabulary = 1232;
constexpr float kSoftcap = 30;

std::vector<float> some_logits() {
  std::vector<float> logits(kVocabulary);
  for (int token = 0; token < kVocabulary; ++token) logits[token] = static_cast<float>(scramble(token) % 10'000) / 1000;
  return logits;
}

/// By the definition: sort, cut three times, and normalise.
std::vector<double> shares_under(const cpu::DrawRule& rule) {
  std::vector<std::pair<double, int>> sorted;
  for (const float logit : some_logits()) {
    sorted.emplace_back(std::exp(kSoftcap * std::tanh(logit / kSoftcap) / rule.temperature), sorted.size());
  }
  std::ranges::sort(sorted, std::greater{});
  const auto mass = [&] {
    return std::accumulate(sorted.begin(), sorted.end(), 0.0, [](double sum, auto each) { return sum + each.first; });
  };
  if (rule.top_k > 0) sorted.resize(std::min(rule.top_k, kVocabulary));
  for (const double whole = mass(); sorted.size() > 1 && mass() - sorted.back().first >= rule.top_p * whole;)
    sorted.pop_back();
  std::erase_if(sorted, [&, best = sorted.front().first](auto each) { return each.first < rule.min_p * best; });
  std::vector<double> shares(kVocabulary);
  for (const auto& [weight, token] : sorted) shares[token] = weight / mass();
  return shares;
}

TEST(LogitRowTest, DrawsFollowTheFilteredSoftmax) {
  constexpr int kPoints = 4000;
  cpu::LogitRow row;
  row.load(some_logits(), kSoftcap);
  for (const cpu::DrawRule& rule : std::vector<cpu::DrawRule>{
           {}, {0.5F}, {1, 7}, {1, 1000}, {2, 0, 0.8F}, {1, 0, 0}, {1, 0, 1, 0.3F}, {1.5F, 40, 0.7F, 0.5F}}) {
    std::vector<double> shares(kVocabulary);
    for (int point = 0; point < kPoints; ++point) shares[row.draw(rule, (point + 0.5) / kPoints)] += 1.0 / kPoints;
    EXPECT_THAT(shares, testing::Pointwise(testing::DoubleNear(1.1 / kPoints), shares_under(rule)))
        << rule.top_k << " " << rule.top_p;
  }
}

TEST(LogitRowTest, ScoresSteerTheDrawAndNotTheOdds) {
  cpu::LogitRow row;
  row.load(some_logits(), kSoftcap);
  const std::vector<RankedToken> best = row.most_likely(2);
  EXPECT_EQ(row.draw({0}, 0.5), best[0].token);
  row.scores()[best[0].token] = cpu::LogitRow::kRuledOut;
  EXPECT_EQ(row.draw({0}, 0.5), best[1].token);
  EXPECT_NEAR(std::exp(row.logprob(best[0].token)), shares_under({})[best[0].token], 1e-5);
  std::ranges::fill(row.scores().subspan(1), cpu::LogitRow::kRuledOut);
  EXPECT_EQ(row.draw({100}, 0.999999), 0);
}

TEST(LogitRowTest, ALogitThatIsNotFiniteIsReported) {
  cpu::LogitRow row;
  std::vector<float> logits = some_logits();
  EXPECT_TRUE(row.load(logits, kSoftcap));
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    logits[77] = bad;
    EXPECT_FALSE(row.load(logits, kSoftcap));
  }
}

}  // namespace
}  // namespace fresco::test
