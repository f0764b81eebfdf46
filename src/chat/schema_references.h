#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace fresco {

/// The schema with each `$ref` replaced by what it points at, for a model that cannot follow one.
///
/// A definition that contains itself is written out once, and then named by its place. So is every definition once the
/// copies have grown large, which keeps the result linear in the schema's size. A reference that leads out of the
/// schema stays as it is. Throws an `Error` that names `what` if the references nest too deeply.
nlohmann::json inline_references(const nlohmann::json& schema, std::string_view what);

/// Makes `schema` also ask what `more` does. A keyword that both have, with different values, goes into `allOf`.
void merge_schemas(nlohmann::json& schema, const nlohmann::json& more);

/// Adds a sentence to the schema's description.
void describe(nlohmann::json& schema, std::string_view more);

}  // namespace fresco
