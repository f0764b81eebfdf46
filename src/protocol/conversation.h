#pragma once

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// Reads into `request` all that shapes a chat's prompt: messages, tools and the thinking switches.
void read_conversation(const Field& body, const Defaults& defaults, Request& request);

}  // namespace fresco::protocol
