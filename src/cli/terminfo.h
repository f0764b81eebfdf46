#pragma once

namespace fresco::cli {

/// Hands the system's description of the terminal to libtinfo, if there is one. The copy of that library in an
/// installation knows neither where the system keeps them, nor how it names their folders. This sets a variable, so it
/// must be called before any thread is started.
void use_system_terminfo();

}  // namespace fresco::cli
