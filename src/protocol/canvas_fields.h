#pragma once

#include "base/json.h"
#include "fresco/request.h"

namespace fresco::protocol {

/// Reads the starting canvas from `prediction`, `fill`, or vLLM's `diffusion_seed_canvas` and `diffusion_pinned`.
Seed read_start(const Field& body);

}  // namespace fresco::protocol
