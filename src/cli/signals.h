#pragma once

namespace fresco::cli {

/// From now on, the first SIGINT or SIGTERM only asks the program to stop. A second ends it at once.
void catch_stop_signals();

[[nodiscard]] bool stop_requested();

}  // namespace fresco::cli
