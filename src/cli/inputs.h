#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/commands.h"

namespace fresco::cli {

/// The text as its author sees it: without a byte-order mark or Windows' carriage returns. It must be UTF-8.
std::string as_text(std::string text, const std::string& name);

/// Valid UTF-8, however it was saved.
std::string read_text_file(const std::filesystem::path& path);

Image read_image_file(const std::filesystem::path& path);

/// The prompt as valid UTF-8: the flag's text and then the file's, or with neither, standard input.
std::string read_prompt(const GenerateCommand& command);

}  // namespace fresco::cli
