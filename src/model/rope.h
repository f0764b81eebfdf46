#pragma once

#include <cmath>
#include <vector>

namespace fresco {

/// RoPE's frequency for each of a head's channel pairs. Pairs from `rotated_pairs` on get 0, and so are not rotated.
inline std::vector<float> rope_frequencies(float theta, int pairs, int rotated_pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < rotated_pairs; ++i) {
    frequencies[i] = 1 / std::pow(theta, static_cast<float>(i) / static_cast<float>(pairs));
  }
  return frequencies;
}

}  // namespace fresco
