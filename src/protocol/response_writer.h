#pragma once

#include <memory>
#include <set>

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// A custom tool takes free text. To the model it is a function with this one parameter.
inline constexpr const char* kCustomInput = "input";

/// For /v1/responses, whose answer repeats some fields of the request's `body`.
std::unique_ptr<Writer> make_response_writer(const Field& body, std::string model, std::set<std::string> custom_tools);

}  // namespace fresco::protocol
