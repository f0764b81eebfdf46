#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <regex>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"

namespace fresco::hub {
namespace {

namespace fs = std::filesystem;

bool is_true(const std::optional<std::string>& value) {
  const std::string word = upper_case(value.value_or(""));
  return word == "1" || word == "ON" || word == "YES" || word == "TRUE";
}

/// Reads a path, and expands `~`, `$NAME` and `${NAME}` as huggingface_hub does. A value from a `.env` file or a
/// systemd unit has not been through a shell.
std::optional<fs::path> path_variable(const char* name) {
  static const std::regex reference(R"(\$(\w+)|\$\{(\w+)\})");
  const std::optional<std::string> value = environment_variable(name);
  if (!value) return {};

  const bool starts_at_home = *value == "~" || value->starts_with("~/");
  std::string path = starts_at_home ? home_folder().string() : "";
  std::string rest = value->substr(starts_at_home ? 1 : 0);
  for (std::smatch match; std::regex_search(rest, match, reference); rest = match.suffix().str()) {
    const std::string variable = match.str(1) + match.str(2);
    path += match.prefix().str() + environment_variable(variable.c_str()).value_or(match.str());
  }
  return path + rest;
}

fs::path hugging_face_home() { return path_variable("HF_HOME").value_or(cache_home() / "huggingface"); }

bool can_be_token(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) { return std::isgraph(c) != 0; });
}

}  // namespace

fs::path home_folder() { return environment_variable("HOME").value_or("."); }

fs::path cache_home() { return environment_variable("XDG_CACHE_HOME").value_or(home_folder() / ".cache"); }

fs::path hugging_face_cache() {
  if (const auto cache = path_variable("HF_HUB_CACHE")) return *cache;
  return path_variable("HUGGINGFACE_HUB_CACHE").value_or(hugging_face_home() / "hub");
}

std::string hub_endpoint() {
  const std::string url = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  return url.substr(0, url.find_last_not_of('/') + 1);
}

bool hub_is_offline() {
  const std::optional<std::string> offline = environment_variable("HF_HUB_OFFLINE");
  return is_true(offline ? offline : environment_variable("TRANSFORMERS_OFFLINE"));
}

std::optional<Token> hub_token() {
  if (is_true(environment_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return {};
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    const std::string text(trim(environment_variable(variable).value_or("")));
    if (text.empty()) continue;
    if (!can_be_token(text)) {
      fail(ErrorKind::invalid, "{} holds a space or a character that no token has; copy it again", variable);
    }
    return Token{.text = text, .source = variable};
  }

  const fs::path file = path_variable("HF_TOKEN_PATH").value_or(hugging_face_home() / "token");
  std::string text;
  std::ifstream(file) >> text;
  if (!can_be_token(text)) return {};
  return Token{.text = text, .source = file, .is_saved = true};
}

}  // namespace fresco::hub
