#pragma once

#include <optional>
#include <string_view>

namespace fresco::cli {

/// What to do instead of a flag of llama.cpp's that fresco lacks. Nothing for any other text.
std::optional<std::string_view> instead_of_llama_flag(std::string_view flag);

}  // namespace fresco::cli
