#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace fresco {

/// The RAM that this process could take without swapping, within its container's limit.
std::size_t available_host_bytes();

/// Nothing if it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

}  // namespace fresco
