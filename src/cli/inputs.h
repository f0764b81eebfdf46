#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/commands.h"

namespace fresco::cli {

/// Removes a byte-order mark and Windows' carriage returns. Text that is not UTF-8 is refused.
std::string as_text(std::string text, const std::string& name);

/// Reads a UTF-8 file, and cleans it with `as_text`.
std::string read_text_file(const std::filesystem::path& path);

/// The same for a saved conversation, which its pictures can make much larger.
std::string read_conversation_file(const std::filesystem::path& path);

/// Reads a file of JSON lines, without its byte-order mark. Only UTF-16 is refused, so one bad line spoils no other.
std::string read_batch_file(const std::filesystem::path& path);

Image read_image_file(const std::filesystem::path& path);

/// Returns the prompt: the text of --prompt followed by that of --file, or standard input if neither was given.
std::string read_prompt(const GenerateCommand& command);

}  // namespace fresco::cli
