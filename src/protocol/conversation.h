#pragma once

#include "base/json.h"
#include "protocol/protocol.h"
#include "protocol/tools.h"

namespace fresco::protocol {

/// Reads into `request` all that shapes a chat completion's prompt: messages, tools and the thinking switches.
WireTools read_conversation(const Field& body, const Defaults& defaults, Request& request);

// The functions below are shared with the other protocols.

Role read_role(const Field& field);
ToolCall read_tool_call(const Field& call);

/// Reads `tools` and `tool_choice`, once the request has its messages.
WireTools read_tools(const Field& body, Request& request);

/// Returns the index of the last user message in a list, or the list's size if the model has already replied to it. The
/// last `unfinished` entries do not count as a reply.
std::size_t newest_user_message(const Field& list, std::size_t unfinished = 0);

/// Whether a reasoning effort asks for a thought.
bool wants_thought(const Field& effort, bool fallback);

/// Reads Anthropic's `thinking`, with its budget.
void read_thinking_object(const Field& thinking, Request& request);

}  // namespace fresco::protocol
