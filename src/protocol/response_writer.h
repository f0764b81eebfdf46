#pragma once

#include <memory>

#include "base/json.h"
#include "protocol/protocol.h"
#include "protocol/tools.h"

namespace fresco::protocol {

/// Makes the writer for a response to /v1/responses, which repeats some fields of the request's `body`.
std::unique_ptr<Writer> make_response_writer(const Field& body, const Defaults& defaults, WireTools tools);

}  // namespace fresco::protocol
