// Google's template shows only a few keywords of a tool's schema, and drops the others. These functions give a schema
// with the same meaning that it shows whole: unions are folded into one type where that is possible, and what has no
// place goes into the description. A schema that the template already shows whole comes back as it is.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace fresco {

/// For the parameters of `tool`. The template has no place for the result's own `description`, so the caller adds it
/// to the tool's.
nlohmann::json fold_parameters(const nlohmann::json& schema, std::string_view tool);

/// For what `tool` returns. The result has only a description and a type.
nlohmann::json fold_response(const nlohmann::json& schema, std::string_view tool);

}  // namespace fresco
