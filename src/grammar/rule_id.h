#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace fresco::grammar {

using RuleId = int;

inline constexpr RuleId kNever = 0;
inline constexpr RuleId kEmpty = 1;

/// Distances stop growing here, far past any context.
inline constexpr int kFarthest = 1 << 28;
/// The distance of what cannot be finished at all.
inline constexpr int kNoWay = std::numeric_limits<int>::max();

inline int capped(std::int64_t distance) { return static_cast<int>(std::min<std::int64_t>(distance, kFarthest)); }

}  // namespace fresco::grammar
