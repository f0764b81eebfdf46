// Google's chat template shows only a few keywords of a tool's schema, and drops the others. These functions rewrite a
// schema so that the template shows all of its meaning. Unions are folded into one type where possible, and keywords
// that the template would drop go into the description. A schema that it already shows whole is unchanged.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace fresco {

/// Folds the schema of a tool's parameters. The template has no place for the folded schema's own `description`, so the
/// caller adds that to the tool's description.
nlohmann::json fold_parameters(const nlohmann::json& schema, std::string_view tool);

/// Folds the schema of what a tool returns. The folded schema has only a description and a type.
nlohmann::json fold_response(const nlohmann::json& schema, std::string_view tool);

}  // namespace fresco
