// From what the user called a model to its files.
#pragma once

#include "cli/commands.h"

namespace fresco::cli {

struct ChosenModel {
  std::filesystem::path path;
  std::string name;  ///< For clients.
};

/// A path as it is; a name where it lies, or else downloaded, after a note on its size and on how it fits `engine`.
/// With none, the demo model and a note that says what it is.
ChosenModel choose_model(const ModelChoice& choice, const EngineOptions& engine);

}  // namespace fresco::cli
