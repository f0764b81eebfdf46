// What Linux says about memory. Each function reads the `proc` and `sys` folders under `root`.
#pragma once

#include <cstddef>
#include <filesystem>

namespace fresco::procfs {

/// `MemAvailable`, or `SIZE_MAX` if it cannot be read.
std::size_t available_ram_bytes(const std::filesystem::path& root);

/// The least room under the limits of this process's cgroup and of those above it, or `SIZE_MAX` if there are none.
std::size_t room_in_cgroups(const std::filesystem::path& root);

/// The size of this process's address space.
std::size_t mapped_pages(const std::filesystem::path& root);

}  // namespace fresco::procfs
