#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace fresco::cli {

/// Throws a `UsageError` if the file that `flag` names for writing is one of `inputs`, standard input, or a file of the
/// model, by any path or link.
void refuse_overwriting(std::string_view flag, const std::filesystem::path& output, const std::filesystem::path& model,
                        std::vector<std::filesystem::path> inputs);

/// Writes a file that only its owner can read. If that fails, a file that was there is left as it was.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace fresco::cli
