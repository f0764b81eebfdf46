#pragma once

#include <functional>

#include "fresco/engine.h"

namespace fresco::cli {

struct PrintOptions {
  bool live = false;  ///< Whether to draw the drafts too, where standard output allows it.
  bool debug_canvas = false;
  std::function<void(const Draft&)> on_draft;
};

/// Shows a reply as it comes, and cancels it if a stop is requested.
Reply print_reply(Stream& stream, const PrintOptions& options);

void report_speed(const Finished& finished, bool profile);

}  // namespace fresco::cli
