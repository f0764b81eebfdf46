// This file needs no CUDA, so that plans for a card can be tested without one.
#pragma once

#include "backend/backend.h"

namespace fresco::cuda {

// These operations take so many rows at a time, which keeps their scratch small.
inline constexpr int kPlainMlpRows = 2560;
inline constexpr int kStoredLogitRows = 64;

/// About as many as the link carries while a layer does all else.
inline constexpr int kExpertsCopiedAhead = 4;

/// For any card and any encoding. `ranks_here` is that of `DeviceTraits`.
MemoryCosts memory_costs(int ranks_here);

/// What `cudaMemGetInfo` returns.
struct MemoryInfo {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
};

/// On a GPU that shares the host's RAM, CUDA counts the page cache as used, although allocations reclaim it. After a
/// download, that is most of the RAM. So there the host's own figure, `available_ram_bytes`, says what is free.
MemoryUse memory_use(const DeviceTraits& device, const MemoryInfo& info, std::size_t available_ram_bytes);

}  // namespace fresco::cuda
