#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace fresco::hub {

/// The lengths of the hashes in hexadecimal.
inline constexpr std::size_t kSha1Digits = 40;
inline constexpr std::size_t kSha256Digits = 64;

/// Whether the file has this size and this hash. The hub's hash is a SHA-256 for a file in Git LFS, and the SHA-1 of
/// the git blob for any other file. `check_stop` is called as the file is read, and may throw.
bool has_content(
    const std::filesystem::path& file, std::uintmax_t bytes, const std::string& hash,
    const std::function<void()>& check_stop = [] {});

}  // namespace fresco::hub
