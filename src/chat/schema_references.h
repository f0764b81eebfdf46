#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace fresco {

/// Returns the schema with each `$ref` replaced by its target, because the model cannot follow references.
///
/// A recursive definition is written out once, and later uses refer to that place by name. Every definition is treated
/// so once the copies have grown large, which keeps the result linear in the schema's size. A reference that leads out
/// of the schema stays as it is. Throws an `Error` that names `what` if the references nest too deeply.
nlohmann::json inline_references(const nlohmann::json& schema, std::string_view what);

/// Adds the requirements of `more` to `schema`. A keyword that both have, with different values, goes into `allOf`.
void merge_schemas(nlohmann::json& schema, const nlohmann::json& more);

/// Adds a sentence to the schema's description.
void describe(nlohmann::json& schema, std::string_view more);

}  // namespace fresco
