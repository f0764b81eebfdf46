#pragma once

#include <span>

#include "checkpoint/config.h"

namespace fresco {

/// How the rows of one pass were spread over the experts. Each figure is the mean over the layers.
struct ExpertCounts {
  double touched = 0;       ///< How many experts had at least one row.
  double mean_load = 0;     ///< The mean number of rows of those experts.
  double busiest_load = 0;  ///< The most rows that one expert had.
};

/// `loads` is [layer][expert].
ExpertCounts count_experts(const Config& config, std::span<const int> loads);

}  // namespace fresco
