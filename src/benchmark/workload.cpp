#include "benchmark/workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "model/model.h"

namespace fresco {
namespace {

/// Zipf's law, shifted: at the real model's sizes the busiest expert gets about five times the mean.
double popularity(int rank) { return 1.0 / (rank + 5); }

int most_touched(const Config& config, int rows) { return std::min(config.experts, rows * config.top_k); }

/// Deals `rows * top_k` choices to the first `touched` of `experts`, and appends them row by row.
void deal(std::vector<Choice>& choices, std::span<const int> experts, int rows, int top_k, int touched) {
  std::vector<int> loads(touched, 1);
  for (int dealt = touched; dealt < rows * top_k; ++dealt) {
    const auto claim = [&](int rank) { return loads[rank] < rows ? popularity(rank) / (loads[rank] + 0.5) : 0; };
    int neediest = 0;
    for (int rank = 1; rank < touched; ++rank) neediest = claim(rank) > claim(neediest) ? rank : neediest;
    loads[neediest] += 1;
  }
  // Going round the rows, an expert with at most `rows` choices never meets a row twice.
  const std::size_t first = choices.size();
  choices.resize(first + area(rows, top_k));
  int next = 0;
  for (int rank = 0; rank < touched; ++rank) {
    for (int i = 0; i < loads[rank]; ++i, ++next) {
      choices[first + area(next % rows, top_k) + next / rows] = {experts[rank], 1 / static_cast<float>(top_k)};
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

std::vector<Choice> uneven_routing(const Config& config, int rows, int canvas_rows, int touched) {
  // Busy experts lie anywhere in memory, and are not the first to be run.
  std::vector<int> experts(config.experts);
  std::iota(experts.begin(), experts.end(), 0);
  std::ranges::sort(experts, {}, [](int expert) { return scramble(expert); });

  std::vector<Choice> choices;
  deal(choices, experts, canvas_rows, config.top_k, touched);
  if (const int block = std::min(canvas_rows, rows - canvas_rows); block > 0) {
    std::vector<int> others = experts;
    std::ranges::sort(others, {}, [&](int expert) { return scramble(config.experts + expert); });
    deal(choices, others, block, config.top_k, std::min(touched, most_touched(config, block)));
  }
  if (const int rest = rows - 2 * canvas_rows; rest > 0)
    deal(choices, experts, rest, config.top_k, most_touched(config, rest));
  return choices;
}

std::size_t share_of(std::size_t expert_bytes, double experts, const Config& config) {
  return std::llround(static_cast<double>(expert_bytes) * experts / config.experts);
}

std::size_t step_bytes(const Config& config, const Footprint& weights, double touched_experts, int prompt_tokens,
                       int requests) {
  const std::size_t idle_bytes =
      share_of(weights.last_experts(config.layers()), config.experts - touched_experts, config);
  const std::size_t embedding_bytes = area(config.vocabulary, config.hidden) * sizeof(Bf16);
  const std::size_t cache_bytes =
      (Model::page_bytes(config, kSlidingPool) * std::min(prompt_tokens, config.window - 1) +
       Model::page_bytes(config, kGlobalPool) * prompt_tokens) /
      kPageTokens;
  return weights.bytes - weights.vision_bytes - idle_bytes + embedding_bytes + requests * cache_bytes;
}

}  // namespace fresco
