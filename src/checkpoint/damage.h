#pragma once

#include <filesystem>

namespace fresco {

/// Whether one of a checkpoint's files is empty, or is not the JSON, safetensors or GGUF that its name says, as after
/// a copy that was cut short. No weight is read. A sound file that fresco does not support is not damaged.
bool is_damaged(const std::filesystem::path& file);

}  // namespace fresco
