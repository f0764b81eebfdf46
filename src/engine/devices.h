#pragma once

#include <memory>

#include "backend/backend.h"
#include "fresco/engine.h"

namespace fresco {

/// The backend that the options' `device` and `threads` ask for.
std::unique_ptr<Backend> open_backend(const EngineOptions& options);

}  // namespace fresco
