#pragma once

#include "backend/memory_costs.h"

namespace fresco::cpu {

/// For a backend with this many threads. `all_reduces` says whether it is one of several ranks.
MemoryCosts memory_costs(int threads, bool all_reduces);

}  // namespace fresco::cpu
