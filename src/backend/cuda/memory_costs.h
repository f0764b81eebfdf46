// This file needs no CUDA, so that plans for a card can be tested without one.
#pragma once

#include "backend/memory_costs.h"

namespace fresco::cuda {

// These operations take so many rows at a time, which keeps their scratch small.
inline constexpr int kPlainMlpRows = 2560;
inline constexpr int kStoredLogitRows = 64;

/// About as many as the link carries while a layer does all else.
inline constexpr int kExpertsCopiedAhead = 4;

/// For any card and any encoding. `ranks_here` is that of `DeviceTraits`.
MemoryCosts memory_costs(int ranks_here);

}  // namespace fresco::cuda
