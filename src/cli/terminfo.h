#pragma once

namespace fresco::cli {

/// Hands the system's terminfo entry for the terminal to libtinfo, if there is one. The libtinfo that is installed with
/// fresco knows neither where the system keeps its entries, nor how it names their folders. This sets an environment
/// variable, so it must be called before any thread is started.
void use_system_terminfo();

}  // namespace fresco::cli
