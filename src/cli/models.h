// From what the user called a model to its files.
#pragma once

#include "cli/commands.h"

namespace fresco::cli {

/// For clients: the last part of its path or name.
std::string model_name(const ModelChoice& choice);

/// A path as it is; a name where it lies, or else downloaded, after a note on its size and on how it fits `engine`.
/// With none, the demo model and a note that says what it is.
std::filesystem::path choose_model(const ModelChoice& choice, const EngineOptions& engine);

}  // namespace fresco::cli
