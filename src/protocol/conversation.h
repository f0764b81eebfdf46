#pragma once

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// Reads into `request` all that shapes a chat's prompt: messages, tools and the thinking switches.
void read_conversation(const Field& body, const Defaults& defaults, Request& request);

// The parts of that which other protocols have too.

Role read_role(const Field& field);

/// From an object with `name`, `description` and `strict`, whose parameters' schema has this key.
Tool read_function(const Field& function, const char* schema_key = "parameters");

/// Makes the reply one call of the tool that `name` names.
void force_tool(const Field& name, Request& request);

/// "auto", "none" or "required". Returns false for any other value.
bool read_tool_mode(const Field& choice, Request& request);

/// Whether a reasoning effort asks for a thought.
bool wants_thought(const Field& effort, bool fallback);

}  // namespace fresco::protocol
