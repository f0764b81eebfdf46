#pragma once

#include <string>

#include "protocol/protocol.h"

namespace fresco::protocol {

/// Answers POST /markdown, by which the chat page lays out replies. The body's `pieces` are those of `markdown::parse`.
/// The answer is a list of nodes: `{"text", "piece"}`, or `{"tag", "children"}` with a few more members for some tags.
std::string markdown_tree(std::string body, const std::shared_ptr<MemoryMeter>& meter);

}  // namespace fresco::protocol
