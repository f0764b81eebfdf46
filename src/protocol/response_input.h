#pragma once

#include "base/json.h"
#include "protocol/protocol.h"
#include "protocol/tools.h"

namespace fresco::protocol {

/// Reads into `request` the instructions, input items and tools of a request to /v1/responses.
WireTools read_response_input(const Field& body, const Defaults& defaults, Request& request);

}  // namespace fresco::protocol
