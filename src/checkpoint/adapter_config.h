#pragma once

#include <optional>
#include <regex>
#include <string>
#include <vector>

#include "base/json.h"

namespace fresco {

/// PEFT's `adapter_config.json`.
class AdapterConfig {
 public:
  /// Throws an `Error` that names any setting which would make PEFT compute more than plain LoRA.
  explicit AdapterConfig(const Field& root);

  /// `module` is the name that the trainer gave it, such as `model.decoder.layers.3.mlp.up_proj`.
  [[nodiscard]] int rank_of(const std::string& module) const;
  /// What the product of the module's two factors is multiplied by.
  [[nodiscard]] float scale_of(const std::string& module) const;

 private:
  /// A setting that may differ by module. The first pattern that matches the end of a module's name decides.
  class ByModule {
   public:
    ByModule(Field usual, const Field& patterns);
    [[nodiscard]] const Field& of(const std::string& module) const;

   private:
    struct Exception {
      std::string pattern;
      std::optional<std::regex> regex;  ///< Unset if the pattern is a plain name. There may be one for each module.
      Field value;
    };

    Field usual_;
    std::vector<Exception> exceptions_;
  };

  ByModule ranks_;
  ByModule alphas_;
  bool is_rank_stabilised_;
};

}  // namespace fresco
