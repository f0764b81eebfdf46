#include "hub/settings.h"

#include <algorithm>
#include <cctype>
#include <fstream>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"

namespace fresco::hub {

std::filesystem::path home_folder() { return environment_variable("HOME").value_or("."); }

std::filesystem::path cache_home() { return environment_variable("XDG_CACHE_HOME").value_or(home_folder() / ".cache"); }

std::filesystem::path hugging_face_home() {
  return environment_variable("HF_HOME").value_or(cache_home() / "huggingface");
}

std::string hub_endpoint() {
  const std::string url = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  return url.substr(0, url.find_last_not_of('/') + 1);
}

std::optional<std::string> hub_token() {
  std::string saved;
  std::ifstream(hugging_face_home() / "token") >> saved;
  const std::string token(trim(environment_variable("HF_TOKEN").value_or(saved)));
  if (!std::ranges::all_of(token, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    fail(ErrorKind::invalid, "HF_TOKEN holds a space or a character that no token has; copy it again");
  }
  return token.empty() ? std::nullopt : std::optional(token);
}

bool hub_is_offline() {
  const std::string value = upper_case(environment_variable("HF_HUB_OFFLINE").value_or(""));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

}  // namespace fresco::hub
