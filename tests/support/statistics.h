#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace fresco::test {

/// Pearson's chi-square test at p = 0.001. Outcomes that are expected fewer than five times are pooled.
inline testing::AssertionResult fits(const std::vector<int>& counts, const std::vector<double>& probabilities) {
  const double draws = std::reduce(counts.begin(), counts.end());
  double statistic = 0;
  double freedom = -1;
  const auto add_cell = [&](double seen, double expected) {
    statistic += (seen - expected) * (seen - expected) / expected;
    freedom += 1;
  };
  double rare_seen = 0;
  double rare_expected = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (const double expected = draws * probabilities[i]; expected >= 5) {
      add_cell(counts[i], expected);
    } else {
      rare_seen += counts[i];
      rare_expected += expected;
    }
  }
  if (rare_expected > 0) add_cell(rare_seen, rare_expected);
  // Wilson and Hilferty's approximation of the quantile.
  const double spread = 2 / (9 * freedom);
  const double limit = freedom * std::pow(1 - spread + 3.09 * std::sqrt(spread), 3);
  return testing::AssertionResult(freedom >= 10 && statistic < limit)
         << "chi-square " << statistic << " with " << freedom << " degrees of freedom; the limit is " << limit;
}

/// A median, as rounding can flip the routing of a few rows.
inline float median_gap(const std::vector<float>& a, const std::vector<float>& b) {
  std::vector<float> gaps(a.size());
  std::ranges::transform(a, b, gaps.begin(), [](float x, float y) { return std::abs(x - y); });
  std::ranges::sort(gaps);
  return gaps.at(gaps.size() / 2);
}

}  // namespace fresco::test
