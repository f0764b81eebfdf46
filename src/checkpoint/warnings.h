// What a checkpoint asks for and fresco does not do. Each warning is one line.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json.h"

namespace fresco {

/// `generation` is the folder's generation settings, and may be absent.
std::vector<std::string> folder_warnings(const std::filesystem::path& folder, const Field& generation);

std::vector<std::string> gguf_warnings(const Field& metadata);

}  // namespace fresco
