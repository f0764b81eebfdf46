// What common kinds of work cost of an `Effort`. The figures make all steps take about the same time.
#pragma once

#include <cstddef>

namespace fresco::grammar {

/// For hashing or comparing a text.
inline constexpr std::size_t kBytesHashedPerStep = 16;
/// For following an edge of an automaton that already exists.
inline constexpr std::size_t kTransitionsPerStep = 4;

}  // namespace fresco::grammar
