// What the environment says, by the variables that huggingface_hub reads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace fresco::hub {

std::filesystem::path home_folder();
std::filesystem::path cache_home();
std::filesystem::path hugging_face_cache();

/// Without a slash at the end.
std::string hub_endpoint();
bool hub_is_offline();

struct Token {
  std::string text;
  std::string source;     ///< The variable or the file that holds it.
  bool is_saved = false;  ///< By `hf auth login`, perhaps long ago, and not given for this run.
};

/// Throws an `Error` if a variable holds what cannot be a token. A file that does counts as none.
std::optional<Token> hub_token();

}  // namespace fresco::hub
