// Settings from the environment variables that huggingface_hub reads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fresco::hub {

std::filesystem::path home_folder();
std::filesystem::path cache_home();
std::filesystem::path hugging_face_cache();

/// The hub's URL, without a slash at the end.
std::string hub_endpoint();
bool hub_is_offline();

struct Token {
  std::string text;
  std::string source;  ///< The variable or the file that holds it.
  /// Whether it was saved by `hf auth login`. Such a token may have expired long ago.
  bool is_saved = false;
};

/// Throws an `Error` if a variable holds text that cannot be a token. A token file with such text is ignored.
std::optional<Token> hub_token();

}  // namespace fresco::hub
