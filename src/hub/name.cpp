#include "hub/name.h"

#include <algorithm>
#include <cctype>

#include "base/host.h"
#include "base/text.h"

namespace fresco::hub {

bool is_plain_name(std::string_view name) {
  constexpr std::size_t kLongest = 160;
  if (name.empty() || name.size() > kLongest || name.starts_with('.')) return false;
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return std::ranges::all_of(name, is_allowed);
}

std::optional<ModelName> ModelName::parse(std::string_view text) {
  ModelName model{.owner = environment_variable("MLXCEL_DEFAULT_ORG").value_or("mlx-community")};
  if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
    model.quant = upper_case(text.substr(colon + 1));
    if (!is_plain_name(model.quant)) return {};
    text = text.substr(0, colon);
  }
  if (const std::size_t slash = text.find('/'); slash != std::string_view::npos) {
    model.owner = text.substr(0, slash);
    text.remove_prefix(slash + 1);
  } else {
    model.is_bare = true;
  }
  model.name = text;
  return is_plain_name(model.owner) && is_plain_name(model.name) ? std::optional(model) : std::nullopt;
}

}  // namespace fresco::hub
