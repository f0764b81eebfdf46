#pragma once

#include <filesystem>

#include "fresco/options.h"

namespace fresco {

/// Saves an unquantised checkpoint with `options.quantize` applied. `folder` must not hold anything yet, and appears
/// whole or not at all. Of the other options it uses `threads`, and `on_load` for its progress.
void save_quantised(const std::filesystem::path& model, const std::filesystem::path& folder,
                    const EngineOptions& options);

}  // namespace fresco
