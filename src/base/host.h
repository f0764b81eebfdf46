#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace fresco {

/// The RAM that this process could take without swapping, within the limits of its cgroup and of those above it.
std::size_t available_host_bytes();

/// What is left under `ulimit -v`, or `SIZE_MAX` if there is no such limit.
std::size_t available_address_space();

/// The smaller of the available RAM and the available address space.
std::size_t allocatable_bytes();

/// Returns nothing if the variable is unset or empty.
std::optional<std::string> environment_variable(const char* name);

}  // namespace fresco
