#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace fresco::grammar {

using RuleId = int;

/// The rule that matches no text, and the rule that matches only the empty text.
inline constexpr RuleId kNever = 0;
inline constexpr RuleId kEmpty = 1;

/// A distance is a number of tokens in which a text can surely be finished. Sums of distances saturate at this value,
/// which is far past any context length.
inline constexpr int kFarthest = 1 << 28;
/// The distance of a text that cannot be finished at all.
inline constexpr int kNoWay = std::numeric_limits<int>::max();

inline int capped(std::int64_t distance) { return static_cast<int>(std::min<std::int64_t>(distance, kFarthest)); }

}  // namespace fresco::grammar
