#pragma once

#include <cmath>
#include <vector>

namespace fresco {

/// One for each of a head's channel pairs. Those past `rotated_pairs` do not turn, and have the frequency 0.
inline std::vector<float> rope_frequencies(float theta, int pairs, int rotated_pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < rotated_pairs; ++i) {
    frequencies[i] = 1 / std::pow(theta, static_cast<float>(i) / static_cast<float>(pairs));
  }
  return frequencies;
}

}  // namespace fresco
