#include "benchmark/workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "model/kv_cache.h"

namespace fresco {
namespace {

/// The Zipf-Mandelbrot law for the expert in this place of the order of popularity. The constants are fitted to the
/// figures that `LoadSpread` gives.
double popularity(int place, LoadSpread spread) {
  return spread == LoadSpread::standard ? 1.0 / (place + 5) : 1.0 / ((place + 12) * (place + 12));
}

int most_touched(const Config& config, int rows) { return std::min(config.experts, rows * config.top_k); }

/// Divides `rows * top_k` choices among `touched` experts in proportion to their popularity, by the Sainte-Laguë
/// method. Each expert gets at least one choice and at most `rows`.
std::vector<int> uneven_loads(int rows, int top_k, int touched, LoadSpread spread) {
  std::vector<int> loads(touched, 1);
  const auto claim = [&](int place) {
    return loads[place] < rows ? popularity(place, spread) / (loads[place] + 0.5) : 0;
  };
  for (int given = touched; given < rows * top_k; ++given) {
    int neediest = 0;
    for (int place = 1; place < touched; ++place) {
      if (claim(place) > claim(neediest)) neediest = place;
    }
    loads[neediest] += 1;
  }
  return loads;
}

/// Appends the choices of `rows` rows, which touch the first `touched` of `experts`.
void append_rows(std::vector<Choice>& choices, std::span<const int> experts, int rows, int top_k, int touched,
                 LoadSpread spread) {
  const std::vector<int> loads = uneven_loads(rows, top_k, touched, spread);
  const std::size_t first = choices.size();
  choices.resize(first + area(rows, top_k));
  // The choices are dealt out to the rows in turn, like cards. No expert has more than `rows`, so no row gets one
  // twice.
  int dealt = 0;
  for (int place = 0; place < touched; ++place) {
    for (int i = 0; i < loads[place]; ++i) {
      const int row = dealt % rows;
      const int round = dealt / rows;
      choices[first + area(row, top_k) + round] = {experts[place], 1 / static_cast<float>(top_k)};
      dealt += 1;
    }
  }
}

}  // namespace

void check_experts_touched(const Config& config, int canvas_rows, int touched) {
  if (touched < config.top_k || touched > most_touched(config, canvas_rows)) {
    fail(ErrorKind::invalid, "a canvas of {} rows cannot touch {} experts; give `experts_touched` from {} to {}",
         canvas_rows, touched, config.top_k, most_touched(config, canvas_rows));
  }
}

std::vector<Choice> uneven_routing(const Config& config, int rows, int canvas_rows, int touched, LoadSpread spread) {
  // The order is shuffled, so that the busy experts are neither together in memory nor the first to run.
  std::vector<int> experts(config.experts);
  std::iota(experts.begin(), experts.end(), 0);
  std::ranges::sort(experts, {}, [](int expert) { return scramble(expert); });

  std::vector<Choice> choices;
  append_rows(choices, experts, canvas_rows, config.top_k, touched, spread);
  if (const int block = std::min(canvas_rows, rows - canvas_rows); block > 0) {
    std::vector<int> others = experts;
    std::ranges::sort(others, {}, [&](int expert) { return scramble(config.experts + expert); });
    append_rows(choices, others, block, config.top_k, std::min(touched, most_touched(config, block)), spread);
  }
  if (const int rest = rows - 2 * canvas_rows; rest > 0)
    append_rows(choices, experts, rest, config.top_k, most_touched(config, rest), spread);
  return choices;
}

void change_experts(std::span<Choice> choices, int experts, int count, std::uint64_t seed) {
  std::vector<bool> is_touched(experts);
  for (const Choice& choice : choices) is_touched[choice.expert] = true;
  std::vector<int> successors(experts);
  std::iota(successors.begin(), successors.end(), 0);
  // The touched experts come first, and each kind is shuffled.
  std::vector<int> order = successors;
  std::ranges::sort(order, {},
                    [&](int expert) { return std::pair(!is_touched[expert], scramble(scramble(seed) + expert)); });
  for (int i = 0; i < count; ++i) successors[order[i]] = order[experts - 1 - i];
  for (Choice& choice : choices) choice.expert = successors[choice.expert];
}

std::size_t step_bytes(const Config& config, const Footprint& weights, double touched_experts, int prompt_tokens,
                       int requests) {
  const auto expert_bytes = static_cast<double>(weights.last_experts(config.layers()));
  const std::size_t idle_bytes = std::llround(expert_bytes * (config.experts - touched_experts) / config.experts);
  const std::size_t embedding_bytes = area(config.vocabulary, config.hidden) * sizeof(Bf16);
  // A whole page for each visible token is `kPageTokens` times too much.
  const PerPool<int> visible_tokens{std::min(prompt_tokens, config.window - 1), prompt_tokens};
  const std::size_t cache_bytes = kv_cache_bytes(config, visible_tokens) / kPageTokens;
  return weights.bytes - weights.vision_bytes - weights.delta_bytes - idle_bytes + embedding_bytes +
         requests * cache_bytes;
}

}  // namespace fresco
