#pragma once

#include "base/json.h"
#include "protocol/protocol.h"
#include "protocol/tools.h"

namespace fresco::protocol {

/// Reads the `system` and `messages` of a request to /v1/messages. Some blocks add or remove one of the `tools`.
std::vector<Message> read_message_blocks(const Field& body, const Defaults& defaults, ToolReader& tools);

}  // namespace fresco::protocol
