#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace fresco::hub {

/// Whether the file has this size and this hash of the hub's: 64 hexadecimal digits of SHA-256, or for a small file
/// that git itself holds, the 40 of its blob's SHA-1. `check_stop` is called as the file is read, and may throw.
bool has_content(
    const std::filesystem::path& file, std::uintmax_t bytes, const std::string& hash,
    const std::function<void()>& check_stop = [] {});

}  // namespace fresco::hub
