// Resolves the name or path that the user gave to a model's files.
#pragma once

#include "cli/commands.h"

namespace fresco::cli {

/// Returns the name that clients see: the last part of the model's path or name.
std::string model_name(const ModelChoice& choice);

/// Returns a text that changes with the engine's adapters.
std::string adapters_text(const EngineOptions& engine);

/// Returns a text that changes with the weights and with how they are run.
std::string settings_text(const ModelChoice& choice, const EngineOptions& engine);

/// The names by which requests pick the engine's adapters. Throws a `UsageError` if one is also the `model`'s name.
std::vector<std::string> adapter_names(const EngineOptions& engine, const std::string& model);

/// Throws a `UsageError` if these defaults would exempt every request from the engine's canvas policy.
void check_canvas_policy(const EngineOptions& engine, const Sampling& defaults);

/// Prints the engine's warnings about its checkpoint.
void show_warnings(const Engine& engine);

/// Prints the reason if `engine` would run on the CPU although the machine has a card.
void note_unused_card(const EngineOptions& engine);

/// Replaces each adapter that is given by its repository's name with its folder, and downloads it if need be.
void choose_adapters(const ModelChoice& choice, EngineOptions& engine);

/// Returns the path of the chosen model. A path is used as it is. A name is looked up on this machine, or else
/// downloaded after a note on its size and on how it fits `engine`. With no choice, it returns the demo model and says
/// so. It first calls `note_unused_card` and `choose_adapters`.
std::filesystem::path choose_model(const ModelChoice& choice, EngineOptions& engine);

/// Loads the model with a progress bar, and reports its warnings, the time and the memory plan. A signal ends the
/// program while it loads. Afterwards, if `catches_signals` is set, a signal only requests a stop.
Engine load_engine(const std::filesystem::path& model, EngineOptions options, bool catches_signals,
                   const Request* only_request = nullptr);

/// Throws an `Error` if the engine's device has failed in a way that only a new process can clear.
void require_working_device(const Engine& engine);

}  // namespace fresco::cli
