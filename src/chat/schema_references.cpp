#include "chat/schema_references.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace fresco {
namespace {

using nlohmann::json;

/// A definition is copied to each place that uses it until the copies have this many bytes together.
constexpr std::size_t kMaxCopiedBytes = 32U << 10U;
constexpr int kMaxNesting = 256;

/// Keywords that only serve references and validators.
constexpr auto kBookkeeping =
    std::to_array<std::string_view>({"$anchor", "$comment", "$defs", "$id", "$schema", "definitions"});
/// Keywords whose value is a schema, or a list of them.
constexpr auto kHoldSchemas = std::to_array<std::string_view>(
    {"additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "else", "if", "items",
     "not", "oneOf", "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"});
/// Keywords whose value maps names to schemas.
constexpr auto kHoldNamedSchemas =
    std::to_array<std::string_view>({"dependencies", "dependentSchemas", "patternProperties", "properties"});

bool is_among(const auto& keywords, std::string_view key) { return std::ranges::count(keywords, key) > 0; }

class Inliner {
 public:
  Inliner(const json& root, std::string_view what) : root_(root), what_(what) {
    first_places_[&root] = "the whole object";
    open_.insert(&root);
  }

  /// `place` is the path of property names that leads to the schema.
  json copy(const json& schema, const std::string& place, int nesting) {
    if (nesting > kMaxNesting)
      fail(ErrorKind::invalid, "{} nests more than {} schemas; flatten it", what_, kMaxNesting);
    if (schema.is_array()) return copy_list(schema, place, nesting);
    if (!schema.is_object()) return schema;

    const json* target = target_of(schema);
    json result = json::object();
    for (const auto& [key, value] : schema.items()) {
      if (is_among(kBookkeeping, key) || (key == "$ref" && target != nullptr)) continue;
      if (is_among(kHoldSchemas, key)) {
        result[key] = copy(value, key == "items" ? place + "[]" : place, nesting + 1);
      } else if (is_among(kHoldNamedSchemas, key) && value.is_object()) {
        result[key] = copy_named(value, place, nesting);
      } else {
        result[key] = value;
      }
    }
    if (target != nullptr) merge_schemas(result, copy_definition(*target, place, nesting));
    return result;
  }

 private:
  json copy_list(const json& schemas, const std::string& place, int nesting) {
    json result = json::array();
    for (const json& schema : schemas) result.push_back(copy(schema, place, nesting + 1));
    return result;
  }

  json copy_named(const json& schemas, const std::string& place, int nesting) {
    json result = json::object();
    for (const auto& [name, schema] : schemas.items()) {
      const std::string inner_place = fmt::format("{:.200}{}{:.64}", place, place.empty() ? "" : ".", name);
      result[name] = copy(schema, inner_place, nesting + 1);
    }
    return result;
  }

  json copy_definition(const json& definition, const std::string& place, int nesting) {
    const auto [first, is_new] = first_places_.try_emplace(&definition, place.empty() ? "the whole object" : place);
    if (!is_new && (open_.contains(&definition) || !may_copy_again(definition))) {
      json stand_in{{"description", fmt::format("Has the same schema as {}.", first->second)}};
      if (definition.contains("type") && definition["type"].is_string()) stand_in["type"] = definition["type"];
      return stand_in;
    }
    open_.insert(&definition);
    json result = copy(definition, place, nesting + 1);
    open_.erase(&definition);
    return result;
  }

  bool may_copy_again(const json& definition) {
    if (copied_bytes_ < kMaxCopiedBytes) copied_bytes_ += to_json_text(definition).size();
    return copied_bytes_ < kMaxCopiedBytes;
  }

  /// Returns what the schema's `$ref` points to, or null if it has no reference into this document.
  const json* target_of(const json& schema) const {
    const auto reference = schema.find("$ref");
    if (reference == schema.end() || !reference->is_string()) return nullptr;
    const auto& uri = reference->get_ref<const std::string&>();
    if (!uri.starts_with('#')) return nullptr;
    try {
      return &root_.at(json::json_pointer(decode_percent_escapes(std::string_view(uri).substr(1))));
    } catch (const json::exception&) {
      return nullptr;
    }
  }

  const json& root_;
  std::string_view what_;
  std::unordered_map<const json*, std::string> first_places_;
  std::set<const json*> open_;  // the definitions that are being copied
  std::size_t copied_bytes_ = 0;
};

void merge_properties(json& properties, const json& more) {
  for (const auto& [name, schema] : more.items()) {
    if (properties.contains(name)) {
      merge_schemas(properties[name], schema);
    } else {
      properties[name] = schema;
    }
  }
}

}  // namespace

json inline_references(const json& schema, std::string_view what) { return Inliner(schema, what).copy(schema, "", 0); }

void merge_schemas(json& schema, const json& more) {
  if (!more.is_object() || !schema.is_object()) {
    if (more != true) schema = {{"allOf", json::array({std::move(schema), more})}};
    return;
  }
  json conflicts = json::object();
  for (const auto& [key, value] : more.items()) {
    const auto [own, is_new] = schema.emplace(key, value);
    if (is_new || *own == value) continue;
    if (key == "description" && value.is_string()) {
      describe(schema, value.get_ref<const std::string&>());
    } else if (key == "properties" && own->is_object() && value.is_object()) {
      merge_properties(*own, value);
    } else if ((key == "required" || key == "allOf") && own->is_array() && value.is_array()) {
      own->insert(own->end(), value.begin(), value.end());
    } else {
      conflicts[key] = value;
    }
  }
  if (conflicts.empty()) return;
  json& parts = schema["allOf"];
  if (!parts.is_null() && !parts.is_array()) parts = json::array({std::move(parts)});
  parts.push_back(std::move(conflicts));
}

void describe(json& schema, std::string_view more) {
  json& description = schema["description"];
  if (!description.is_string()) description = description.is_null() ? "" : to_json_text(description);
  auto& text = description.get_ref<std::string&>();
  if (!text.empty() && !more.empty()) text += ' ';
  text += more;
}

}  // namespace fresco
