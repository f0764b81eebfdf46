#pragma once

#include <optional>

#include "backend/backend.h"
#include "checkpoint/config.h"
#include "model/model.h"

namespace fresco {

struct MemoryPlan {
  int context_tokens = 0;
  Capacity capacity;
  std::size_t weight_bytes = 0;
  std::size_t cache_bytes = 0;
};

/// Fits the model into `free_bytes`, before any is spent. A context that was not asked for is the model's, or as much
/// as fits. Throws an `Error` with the bytes needed and free if nothing does.
MemoryPlan plan_memory(const Config& config, std::size_t weight_bytes, const DeviceTraits& device,
                       std::size_t free_bytes, std::optional<int> context_tokens);

}  // namespace fresco
