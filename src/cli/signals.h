#pragma once

#include "cli/terminal.h"

namespace fresco::cli {

/// From now on, the first SIGINT or SIGTERM only asks the program to stop. A second ends it at once.
void catch_stop_signals();

[[nodiscard]] bool stop_requested();

/// Returns and clears the signal that requested a stop, or returns 0. The next signal counts as the first again.
int take_stop_signal();

class Stopped : public std::exception {};

/// Throws `Stopped` once a stop has been requested. Any thread may call it.
void throw_if_stopped();

/// Wraps `progress` so that each call starts with `throw_if_stopped`.
ByteProgress until_stopped(ByteProgress progress);

}  // namespace fresco::cli
