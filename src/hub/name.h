#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fresco::hub {

/// `owner/name`, and for a repository of GGUF files which of them. Each part is safe in a path and in a URL.
struct ModelName {
  std::string owner;
  std::string name;
  std::string quant;     ///< Such as `Q4_K_M`, or empty.
  bool is_bare = false;  ///< No owner was given, and `owner` is the default one.

  /// From `[owner/]name[:quant]`. A bare name is mlx-community's, or `MLXCEL_DEFAULT_ORG`'s.
  static std::optional<ModelName> parse(std::string_view text);

  [[nodiscard]] std::string repository() const { return owner + "/" + name; }
  [[nodiscard]] std::string text() const { return quant.empty() ? repository() : repository() + ":" + quant; }
};

/// Letters, digits and `-_.`, with no dot at the start.
bool is_plain_name(std::string_view name);

}  // namespace fresco::hub
