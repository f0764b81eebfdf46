#pragma once

#include <string>

namespace fresco::server {

/// The library names an option by its field, in backticks, as in "lower `context_tokens`". This gives the message with
/// each such name replaced by its flag, as in "lower --ctx-size".
std::string with_flag_names(std::string message);

}  // namespace fresco::server
