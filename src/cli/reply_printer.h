#pragma once

#include <functional>

#include "fresco/engine.h"

namespace fresco::cli {

struct PrintOptions {
  bool live = false;      ///< Whether to draw the drafts too, where standard output allows it.
  bool markdown = false;  ///< Whether to style the answer's Markdown, where drafts are drawn in colour.
  bool debug_canvas = false;
  std::function<void(const Event&)> on_event;
};

/// Shows a reply as it comes, and cancels it if a stop is requested.
Reply print_reply(Stream& stream, const PrintOptions& options);

/// Says why a reply is not whole, if it is not, and what would help. `sampling` is the request's.
void report_cut(const Finished& finished, const Sampling& sampling, int context_tokens);

void report_speed(const Usage& usage);
/// Prints the profile. The step time is the median, as in `fresco bench`, because the first step of each shape also
/// captures its CUDA graph.
void report_profile(const Finished& finished, const std::vector<double>& step_seconds);

}  // namespace fresco::cli
