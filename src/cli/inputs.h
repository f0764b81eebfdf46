#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/commands.h"

namespace fresco::cli {

/// Valid UTF-8, however it was saved.
std::string read_text_file(const std::filesystem::path& path);

Image read_image_file(const std::filesystem::path& path);

/// The prompt from the flag, the file or standard input, as valid UTF-8.
std::string read_prompt(const GenerateCommand& command);

}  // namespace fresco::cli
