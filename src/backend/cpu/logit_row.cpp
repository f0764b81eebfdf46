// A row of logits is treated as one panel, so that the head's SIMD routines work on it: token `t` is lane `t % 16` of
// channel `t / 16`.
#include "backend/cpu/logit_row.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/panel_math.h"

namespace fresco::cpu {
namespace {

int channels_of(std::span<const float> values) { return static_cast<int>(values.size()) / kPanelRows; }

/// On a tie, the lower token counts as likelier.
bool is_likelier(const RankedToken& a, const RankedToken& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

RankedToken peak_in(std::span<const float> values) {
  const Peaks peaks = find_peaks(values.data(), channels_of(values));
  PerLane<RankedToken> best{};
  for (int lane = 0; lane < kPanelRows; ++lane)
    best[lane] = {static_cast<Token>(peaks.channel[lane]) * kPanelRows + lane, peaks.value[lane]};
  return std::ranges::min(best, is_likelier);
}

/// The `count` largest of the values that are above `floor`, the largest first.
std::vector<RankedToken> largest(std::span<const float> values, std::size_t count, float floor) {
  std::vector<RankedToken> kept;
  for (Token token = 0; token < std::ssize(values) && count > 0; ++token) {
    if (token % kPanelRows == 0) {
      // Skips whole channels that have no value above the floor.
      token += kPanelRows * find_channel_above(&values[token], channels_of(values.subspan(token)), floor);
    }
    if (token == std::ssize(values) || values[token] <= floor) continue;
    kept.push_back({token, values[token]});
    if (kept.size() < 2 * count) continue;
    // With twice as many as are wanted, the better half is kept and its last value becomes the floor.
    std::ranges::nth_element(kept, kept.begin() + static_cast<std::ptrdiff_t>(count) - 1, is_likelier);
    kept.resize(count);
    floor = kept.back().logit;
  }
  std::ranges::sort(kept, is_likelier);
  kept.resize(std::min(kept.size(), count));
  return kept;
}

/// Turns scores into unnormalised probabilities, of which the top score's is 1.
struct Weights {
  float top;
  float sharpness;

  [[nodiscard]] float of(float score) const { return std::exp((score - top) * sharpness); }
  [[nodiscard]] float sum(std::span<const float> scores) const {
    return sum_weights(scores.data(), channels_of(scores), top, sharpness);
  }
};

/// Picks a chunk, and then a token in it.
Token draw_from_all(std::span<const float> scores, const Weights& weights, double point) {
  constexpr int kChunkTokens = 1024;
  const auto chunk = [&](int index) {
    const std::span rest = scores.subspan(area(index, kChunkTokens));
    return rest.first(std::min<std::size_t>(kChunkTokens, rest.size()));
  };
  const int chunks = ceil_div(static_cast<int>(scores.size()), kChunkTokens);
  std::vector<float> masses(chunks);
  for (int index = 0; index < chunks; ++index) masses[index] = weights.sum(chunk(index));
  double target = point * std::reduce(masses.begin(), masses.end(), 0.0);
  const int index = pick(chunks, target, [&](int i) { return masses[i]; });
  const std::span within = chunk(index);
  return index * kChunkTokens +
         pick(static_cast<int>(within.size()), target, [&](int i) { return weights.of(within[i]); });
}

}  // namespace

bool LogitRow::load(std::span<const float> logits, float softcap) {
  // The second half of the memory is for the copy that `scores` makes.
  logits_ = {memory_.floats(2 * logits.size()), logits.size()};
  scores_ = logits_;
  summary_.reset();
  return apply_softcap(logits.data(), logits_.data(), channels_of(logits), softcap);
}

const CanvasRow& LogitRow::summary() const {
  if (summary_) return *summary_;
  const auto [argmax, top] = peak_in(logits_);
  Exponents exponents{};
  exponents.top.fill(top);
  exponents.sharpness.fill(1);
  const PerLane<SoftmaxSums> sums = sum_softmax(logits_.data(), channels_of(logits_), exponents);
  CanvasRow& row = summary_.emplace(CanvasRow{.argmax = argmax, .top_logit = top});
  record_softmax(row, std::accumulate(sums.begin(), sums.end(), SoftmaxSums{}));
  return row;
}

std::span<float> LogitRow::scores() {
  if (scores_.data() == logits_.data()) {
    scores_ = {logits_.data() + logits_.size(), logits_.size()};
    std::ranges::copy(logits_, scores_.begin());
  }
  return scores_;
}

float LogitRow::logprob(Token token) const {
  return std::log(summary().confidence) + logits_[token] - summary().top_logit;
}

std::vector<RankedToken> LogitRow::most_likely(int count) const { return largest(logits_, count, kRuledOut); }

Token LogitRow::draw(const DrawRule& rule, double point) const {
  const RankedToken best = peak_in(scores_);
  if (rule.temperature < kLeastTemperature) return best.token;
  const Weights weights{best.logit, 1 / rule.temperature};
  const int vocabulary = static_cast<int>(scores_.size());
  const bool has_top_k = rule.top_k > 0 && rule.top_k < vocabulary;
  if (!has_top_k && rule.top_p >= 1 && rule.min_p <= 0) return draw_from_all(scores_, weights, point);

  // Only tokens above a floor are sorted. A token that weighs less than `min_p` is dropped anyway. So is one that
  // weighs less than `(1 - top_p) / vocabulary`, since all such tokens together fit into the tail that `top_p` cuts
  // off. Halving the bound leaves a margin for rounding.
  const float tail_weight = (1 - rule.top_p) / static_cast<float>(vocabulary);
  const float least_weight = has_top_k ? 0 : std::max(rule.min_p, tail_weight) / 2;
  const float floor = std::nextafter(best.logit + rule.temperature * std::log(least_weight), -INFINITY);
  const std::vector<RankedToken> tokens = largest(scores_, has_top_k ? rule.top_k : vocabulary, floor);
  const auto weight = [&](int i) { return weights.of(tokens[i].logit); };

  // `top_p` is a share of what `top_k` left.
  double mass = 0;
  if (has_top_k) {
    for (int i = 0; i < std::ssize(tokens); ++i) mass += weight(i);
  } else {
    mass = weights.sum(scores_);
  }
  int count = 1;
  double kept = weight(0);
  while (count < std::ssize(tokens) && kept < rule.top_p * mass && weight(count) >= rule.min_p) {
    kept += weight(count);
    count += 1;
  }
  double target = point * kept;
  return tokens[pick(count, target, weight)].token;
}

}  // namespace fresco::cpu
