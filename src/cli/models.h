// From what the user called a model to its files.
#pragma once

#include "cli/commands.h"

namespace fresco::cli {

/// For clients: the last part of its path or name.
std::string model_name(const ModelChoice& choice);

/// Says why, if `engine` would take the CPU on a machine that has a card.
void note_unused_card(const EngineOptions& engine);

/// A path as it is; a name where it lies, or else downloaded, after a note on its size and on how it fits `engine`.
/// With none, the demo model and a note that says what it is. It first calls `note_unused_card`.
std::filesystem::path choose_model(const ModelChoice& choice, const EngineOptions& engine);

/// Loads the model behind a progress bar, and says how that went. Until then a signal ends the program; from then on,
/// with `catches_signals`, it only requests a stop.
Engine load_engine(const std::filesystem::path& model, EngineOptions options, bool catches_signals);

}  // namespace fresco::cli
