#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fresco::hub {

/// A repository's `owner/name`, and the quant that selects one of its GGUF files. Each part is safe to use in a path
/// and in a URL.
struct ModelName {
  std::string owner;
  std::string name;
  std::string quant;     ///< Such as `Q4_K_M`, or empty.
  bool is_bare = false;  ///< Whether no owner was given, so that `owner` is the default.

  /// Parses `[owner/]name[:quant]`. The default owner is `MLXCEL_DEFAULT_ORG`, or else mlx-community.
  static std::optional<ModelName> parse(std::string_view text);

  [[nodiscard]] std::string repository() const { return owner + "/" + name; }
  [[nodiscard]] std::string text() const { return quant.empty() ? repository() : repository() + ":" + quant; }
};

/// Whether the name has only letters, digits and `-_.`, and does not start with a dot.
bool is_plain_name(std::string_view name);

}  // namespace fresco::hub
