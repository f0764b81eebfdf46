#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "fresco/engine.h"

namespace fresco {

using Backends = std::vector<std::unique_ptr<Backend>>;

/// One for each rank, as the options' `device`, `threads` and `tensor_parallel` ask.
Backends open_backends(const EngineOptions& options);

}  // namespace fresco
