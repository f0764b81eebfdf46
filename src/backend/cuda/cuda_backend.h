#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"

namespace fresco {

/// Whether there is a driver, and card 0 is one that the kernels run on.
bool has_usable_card();

/// `threads` load the weights, and `kernels` is `EngineOptions::cuda_kernels`. Throws an `Error` if the driver or the
/// card is missing or too old.
std::unique_ptr<Backend> open_cuda_backend(int card, std::optional<int> threads, std::string_view kernels);

}  // namespace fresco
