#pragma once

#include <algorithm>
#include <array>
#include <climits>

namespace fresco {

/// A limit on the rows of a block, and the rule that such a block is denoised by.
struct CanvasLimit {
  int rows = INT_MAX;
  bool freezes = false;  ///< See `Denoising::freezes`.
};

/// `CanvasPolicy::load`. A large batch is bound by arithmetic, and a short canvas spends fewer rows on each token. The
/// tiers are dlmrt's.
class CanvasByLoad {
 public:
  /// Gives the limit for blocks that start while this many requests run. A tier is kept while the load is within one
  /// request of its range, so that a client's gap between two requests does not change it.
  CanvasLimit limit_for(int requests) {
    const int least = tier_ > 0 ? kTiers[tier_ - 1].most_requests + 1 : 0;
    if (requests + kSlack < least || requests - kSlack > kTiers[tier_].most_requests) {
      tier_ = std::ranges::lower_bound(kTiers, requests, {}, &Tier::most_requests) - kTiers.begin();
    }
    return kTiers[tier_].limit;
  }

 private:
  struct Tier {
    int most_requests;
    CanvasLimit limit;
  };
  static constexpr int kSlack = 1;
  static constexpr auto kTiers =
      std::to_array<Tier>({{2, {INT_MAX, false}}, {11, {128, false}}, {INT_MAX, {32, true}}});

  std::size_t tier_ = 0;
};

}  // namespace fresco
