// A row is folded into a panel, so that the head's SIMD routines serve: token `t` is lane `t % 16` of channel `t / 16`.
#include "backend/cpu/logit_row.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/panel_math.h"

namespace fresco::cpu {
namespace {

int channels_of(std::span<const float> values) { return static_cast<int>(values.size()) / kPanelRows; }

/// The lower id first, on a tie.
bool is_likelier(const RankedToken& a, const RankedToken& b) {
  return std::pair(a.logit, b.token) > std::pair(b.logit, a.token);
}

RankedToken peak_in(std::span<const float> values) {
  const Peaks peaks = find_peaks(values.data(), channels_of(values));
  PerLane<RankedToken> best{};
  for (int lane = 0; lane < kPanelRows; ++lane)
    best[lane] = {static_cast<Token>(peaks.channel[lane]) * kPanelRows + lane, peaks.value[lane]};
  return std::ranges::min(best, is_likelier);
}

Exponents exponents_of(float top, float sharpness) {
  Exponents exponents{};
  exponents.top.fill(top);
  exponents.sharpness.fill(sharpness);
  exponents.draw_sharpness.fill(sharpness);
  return exponents;
}

/// The `count` largest of the values that are above `floor`, the largest first.
std::vector<RankedToken> largest(std::span<const float> values, std::size_t count, float floor) {
  std::vector<RankedToken> kept;
  for (Token token = 0; token < std::ssize(values) && count > 0; ++token) {
    if (values[token] <= floor) continue;
    kept.push_back({token, values[token]});
    if (kept.size() < 2 * count) continue;
    std::ranges::nth_element(kept, kept.begin() + static_cast<std::ptrdiff_t>(count) - 1, is_likelier);
    kept.resize(count);
    floor = kept.back().logit;
  }
  std::ranges::sort(kept, is_likelier);
  kept.resize(std::min(kept.size(), count));
  return kept;
}

}  // namespace

void LogitRow::load(std::span<const float> logits, float softcap) {
  const std::size_t count = logits.size();
  const std::span memory(memory_.floats(3 * count), 3 * count);
  logits_ = memory.first(count);
  scores_ = memory.subspan(count, count);
  weights_ = memory.last(count);
  std::ranges::copy(logits, logits_.begin());
  apply_softcap(logits_.data(), channels_of(logits), softcap);
  std::ranges::copy(logits_, scores_.begin());

  const auto [argmax, top] = peak_in(logits_);
  const PerLane<SoftmaxSums> sums = sum_softmax(logits_.data(), channels_of(logits), exponents_of(top, 1));
  summary_ = {.argmax = argmax, .top_logit = top};
  record_softmax(summary_, std::accumulate(sums.begin(), sums.end(), SoftmaxSums{}));
}

float LogitRow::logprob(Token token) const {
  return std::log(summary_.confidence) + logits_[token] - summary_.top_logit;
}

std::vector<RankedToken> LogitRow::most_likely(int count) const { return largest(logits_, count, kRuledOut); }

Token LogitRow::draw(const DrawRule& rule, double point) {
  const RankedToken best = peak_in(scores_);
  if (rule.temperature < kLeastTemperature) return best.token;
  std::ranges::copy(scores_, weights_.begin());
  exponentiate(weights_.data(), channels_of(weights_), exponents_of(best.logit, 1 / rule.temperature));
  const int vocabulary = static_cast<int>(weights_.size());
  const bool has_top_k = rule.top_k > 0 && rule.top_k < vocabulary;
  double mass = has_top_k ? 0 : std::reduce(weights_.begin(), weights_.end(), 0.0);
  if (!has_top_k && rule.top_p >= 1 && rule.min_p <= 0) {
    double target = point * mass;
    return pick(vocabulary, target, [&](int token) { return weights_[token]; });
  }

  // The best has the weight 1. All tokens below this floor together weigh less than what top_p leaves out.
  const float floor = has_top_k ? 0 : std::max(rule.min_p, (1 - rule.top_p) / static_cast<float>(vocabulary)) / 2;
  const std::vector<RankedToken> tokens = largest(weights_, has_top_k ? rule.top_k : vocabulary, floor);
  for (std::size_t i = 0; has_top_k && i < tokens.size(); ++i) mass += tokens[i].logit;
  int count = 1;
  double kept = tokens.front().logit;
  for (; count < std::ssize(tokens) && kept < rule.top_p * mass && tokens[count].logit >= rule.min_p; ++count) {
    kept += tokens[count].logit;
  }
  double target = point * kept;
  return tokens[pick(count, target, [&](int i) { return tokens[i].logit; })].token;
}

}  // namespace fresco::cpu
