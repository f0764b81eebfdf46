#pragma once

#include <memory>
#include <string>

#include "protocol/protocol.h"

namespace fresco::protocol {

/// Makes the writer for a response to /v1/messages.
std::unique_ptr<Writer> make_message_writer(std::string model);

}  // namespace fresco::protocol
