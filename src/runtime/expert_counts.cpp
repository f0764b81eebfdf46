#include "runtime/expert_counts.h"

#include <algorithm>
#include <numeric>

#include "base/numbers.h"

namespace fresco {

ExpertCounts count_experts(const Config& config, std::span<const int> loads) {
  ExpertCounts sums;
  for (int layer = 0; layer < config.layers(); ++layer) {
    const std::span layer_loads = loads.subspan(area(layer, config.experts), config.experts);
    const auto touched = static_cast<double>(config.experts - std::ranges::count(layer_loads, 0));
    sums.touched += touched;
    sums.mean_load += std::reduce(layer_loads.begin(), layer_loads.end()) / touched;
    sums.busiest_load += std::ranges::max(layer_loads);
  }
  return {sums.touched / config.layers(), sums.mean_load / config.layers(), sums.busiest_load / config.layers()};
}

}  // namespace fresco
