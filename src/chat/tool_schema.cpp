#include "chat/tool_schema.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "chat/schema_references.h"

namespace fresco {
namespace {

using nlohmann::json;

/// Removes a keyword whose value is a list, and returns the list. Returns an empty list if there is no such keyword.
json take_list(json& schema, const char* key) {
  if (!schema.contains(key) || !schema[key].is_array()) return json::array();
  json list = std::move(schema[key]);
  schema.erase(key);
  return list;
}

bool has_type(const json& schema, const char* type) { return schema.value("type", json()) == type; }

bool has_properties(const json& schema) { return schema.contains("properties") && schema["properties"].is_object(); }

bool is_object_schema(const json& schema) {
  return has_type(schema, "object") || (!schema.contains("type") && has_properties(schema));
}

bool lists_only_strings(const json& schema) {
  const json values = schema.value("enum", json());
  const auto is_string_or_null = [](const json& value) { return value.is_string() || value.is_null(); };
  return values.is_array() && std::ranges::any_of(values, &json::is_string) &&
         std::ranges::all_of(values, is_string_or_null);
}

/// `["string", "null"]` becomes a string that is `nullable`.
void fold_type_list(json& schema) {
  json types = json::array();
  for (json& type : take_list(schema, "type")) {
    if (type == "null") {
      schema["nullable"] = true;
    } else {
      types.push_back(std::move(type));
    }
  }
  if (!types.empty()) schema["type"] = types.size() == 1 ? types.front() : types;
}

/// The template lists a string's `enum`, but not its `const`.
void fold_constant(json& schema) {
  if (schema.contains("const") && schema["const"].is_string() && !schema.contains("enum")) {
    schema["enum"] = json::array({schema["const"]});
    schema.erase("const");
  }
  if (!schema.contains("type") && lists_only_strings(schema)) schema["type"] = "string";
}

/// Returns a schema's description, followed by its other keywords in parentheses.
std::string as_prose(const json& schema) {
  json prose{{"description", schema.value("description", json())}};
  std::vector<std::string> notes;
  for (const auto& [key, value] : schema.items()) {
    if (key != "description") notes.push_back(fmt::format("{}: {}", key, to_json_text(value)));
  }
  describe(prose, notes.empty() ? "" : fmt::format("({})", fmt::join(notes, ", ")));
  return prose["description"].get<std::string>();
}

/// Alternatives that are all lists of strings become one list.
json join_enums(const json& alternatives) {
  json joined{{"type", "string"}, {"enum", json::array()}};
  for (json alternative : alternatives) {
    const json values = take_list(alternative, "enum");
    joined["enum"].insert(joined["enum"].end(), values.begin(), values.end());
    alternative.erase("type");
    if (!alternative.empty()) describe(joined, fmt::format("{}: {}", to_json_text(values), as_prose(alternative)));
  }
  return joined;
}

/// Lists an alternative's fields, as in `(kind="cat", lives, name?)`. A field with a fixed value shows that value, and
/// an optional field has a question mark.
std::string list_fields(const json& properties, const std::set<json>& required) {
  std::vector<std::string> fields;
  for (const auto& [name, schema] : properties.items()) {
    std::string field = required.contains(name) ? name : name + "?";
    if (schema.contains("const")) field += "=" + to_json_text(schema["const"]);
    if (schema.contains("enum") && schema["enum"].size() == 1) field += "=" + to_json_text(schema["enum"].front());
    fields.push_back(std::move(field));
  }
  for (const json& name : required) {
    if (name.is_string() && !properties.contains(name)) fields.push_back(name.get<std::string>());
  }
  return fmt::format("({})", fmt::join(fields, ", "));
}

/// Alternatives that are all objects become one object with every field. The description says which belong together.
json join_objects(const json& alternatives) {
  std::map<std::string, std::set<json>> schemas_by_name;
  std::map<json, std::size_t> times_required;
  std::vector<std::string> shapes;
  for (json alternative : alternatives) {
    const json listed = take_list(alternative, "required");
    const std::set<json> required(listed.begin(), listed.end());
    const json properties = has_properties(alternative) ? alternative["properties"] : json::object();
    for (const auto& [name, schema] : properties.items()) schemas_by_name[name].insert(schema);
    for (const json& name : required) times_required[name] += 1;

    alternative.erase("properties");
    alternative.erase("type");
    if (alternative.value("additionalProperties", json()).is_boolean()) alternative.erase("additionalProperties");
    shapes.push_back(list_fields(properties, required) + (alternative.empty() ? "" : " " + as_prose(alternative)));
  }

  json joined{{"type", "object"}, {"properties", json::object()}};
  for (const auto& [name, schemas] : schemas_by_name) {
    joined["properties"][name] = schemas.size() == 1 ? *schemas.begin() : json{{"anyOf", schemas}};
  }
  for (const auto& [name, times] : times_required) {
    if (times == alternatives.size()) joined["required"].push_back(name);
  }
  describe(joined, fmt::format("Give the fields of one of these: {}.", fmt::join(shapes, " or ")));
  return joined;
}

/// Joins any other alternatives into a list of types. If they ask for more than a type, the description spells them
/// out.
json join_types(const json& alternatives, const std::string& as_written) {
  std::set<json> types;
  bool all_have_types = true;
  bool only_types = true;
  for (const json& alternative : alternatives) {
    const json type = alternative.value("type", json());
    all_have_types &= type.is_string();
    only_types &= type.is_string() && alternative.size() == 1;
    types.insert(type);
  }
  json joined = json::object();
  if (all_have_types) joined["type"] = types.size() == 1 ? *types.begin() : json(types);
  if (!only_types) describe(joined, as_written);
  return joined;
}

void fold_combinations(json& schema);

void fold_union(json& schema, const char* keyword) {
  const json written = take_list(schema, keyword);
  json alternatives = json::array();
  for (json alternative : written) {
    fold_combinations(alternative);
    if (has_type(alternative, "null") && alternative.size() == 1) {
      schema["nullable"] = true;
    } else {
      alternatives.push_back(std::move(alternative));
    }
  }
  if (alternatives.empty()) return;
  if (alternatives.size() == 1) {
    merge_schemas(schema, alternatives.front());
  } else if (std::ranges::all_of(alternatives, lists_only_strings)) {
    merge_schemas(schema, join_enums(alternatives));
  } else if (std::ranges::all_of(alternatives, is_object_schema)) {
    merge_schemas(schema, join_objects(alternatives));
  } else {
    merge_schemas(schema, join_types(alternatives, as_prose({{keyword, written}})));
  }
}

/// Rewrites a schema, as far as possible, so that its top level has no union and no list of types.
void fold_combinations(json& schema) {
  if (schema == true) schema = json::object();
  if (schema == false) schema = {{"description", "Must be left out."}};
  if (!schema.is_object()) schema = {{"description", to_json_text(schema)}};
  fold_type_list(schema);
  for (json& part : take_list(schema, "allOf")) {
    fold_combinations(part);
    merge_schemas(schema, part);
  }
  fold_union(schema, "anyOf");
  fold_union(schema, "oneOf");
  fold_constant(schema);
}

/// Schema generators often give each field a title that only spells its name another way.
bool repeats_name(const json& title, std::string_view name) {
  const auto letters = [](std::string_view text) {
    std::string kept = lower_case(text);
    std::erase_if(kept, [](char c) { return c == ' ' || c == '_' || c == '-'; });
    return kept;
  };
  return title.is_string() && letters(title.get_ref<const std::string&>()) == letters(name);
}

/// Whether the keyword says nothing that the name and the list of properties do not.
bool is_redundant(const json& schema, const std::string& key, std::string_view name) {
  if (key == "title") return repeats_name(schema[key], name);
  return key == "additionalProperties" && schema[key].is_boolean() && has_properties(schema);
}

/// Moves every keyword that `is_shown` rejects into the description.
void describe_the_rest(json& schema, std::string_view name, const auto& is_shown) {
  json shown = json::object();
  json rest = json::object();
  for (const auto& [key, value] : schema.items()) {
    if (is_shown(key, value)) {
      shown[key] = value;
    } else if (!is_redundant(schema, key, name)) {
      rest[key] = value;
    }
  }
  if (!rest.empty()) shown["description"] = as_prose(rest);
  std::set<json> seen;  // schemas that were merged may require the same name
  for (json& required : take_list(shown, "required")) {
    if (seen.insert(required).second) shown["required"].push_back(std::move(required));
  }
  schema = std::move(shown);
}

void fold_property(json& schema, std::string_view name);

void fold_properties(json& schema) {
  if (!has_properties(schema)) return;
  for (const auto& [name, property] : schema["properties"].items()) fold_property(property, name);
}

/// The template shows every keyword of an array's items, but takes their `properties` as it does any others.
void fold_items(json& items) {
  if (items.contains("const") && items["const"].is_null()) items["enum"] = json::array({nullptr});
  fold_properties(items);
}

void fold_property(json& schema, std::string_view name) {
  fold_combinations(schema);
  if (is_object_schema(schema)) schema["type"] = "object";
  if (!schema.contains("type") && schema.contains("items")) schema["type"] = "array";

  const std::string type = schema.value("type", json()).is_string() ? lower_case(schema.value("type", "")) : "";
  describe_the_rest(schema, name, [&](const std::string& key, const json& value) {
    if (key == "enum") return type == "string" && value.is_array();
    if (key == "items") return type == "array" && value.is_object();
    if (key == "properties") return type == "object" && value.is_object();
    if (key == "required") return type == "object" && value.is_array();
    return key == "type" || (key == "nullable" && value.is_boolean());
  });
  fold_properties(schema);
  if (schema.contains("items")) fold_items(schema["items"]);
}

json without_references(const json& schema, std::string_view tool) {
  return inline_references(schema, fmt::format("a schema of the tool {:.64}", tool));
}

}  // namespace

json fold_parameters(const json& schema, std::string_view tool) {
  json folded = without_references(schema, tool);
  fold_combinations(folded);
  describe_the_rest(folded, tool, [](const std::string& key, const json& value) {
    return key == "type" || (key == "properties" && value.is_object()) || (key == "required" && value.is_array());
  });
  fold_properties(folded);
  return folded;
}

json fold_response(const json& schema, std::string_view tool) {
  json folded = without_references(schema, tool);
  fold_combinations(folded);
  describe_the_rest(folded, tool,
                    [](const std::string& key, const json& value) { return key == "type" && value == "object"; });
  return folded;
}

}  // namespace fresco
