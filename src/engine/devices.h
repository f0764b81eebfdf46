#pragma once

#include "backend/backend.h"
#include "fresco/engine.h"

namespace fresco {

/// One for each rank, as the options' `device`, `threads` and `tensor_parallel` ask.
Backends open_backends(const EngineOptions& options);

}  // namespace fresco
