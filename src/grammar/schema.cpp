#include "grammar/schema.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <queue>
#include <ranges>

#include "base/json.h"
#include "base/text.h"
#include "grammar/formats.h"
#include "grammar/regex.h"
#include "grammar/remember.h"

namespace fresco::grammar {
namespace {

using nlohmann::json;

constexpr std::size_t kStepsPerSchema = 32;
/// From here on the parser rounds an integer.
constexpr long double kPastExactIntegers = 0x1p63L;

/// Keywords that ask nothing of a value themselves.
constexpr auto kAnnotations = std::to_array<std::string_view>(
    {"$comment", "$defs", "contentEncoding", "contentMediaType", "default", "definitions", "deprecated", "description",
     "discriminator", "example", "examples", "readOnly", "title", "writeOnly"});

constexpr auto kTypeNames = std::to_array<std::pair<std::string_view, Types>>({{"array", kArray},
                                                                               {"boolean", kFalse | kTrue},
                                                                               {"integer", kNumber},
                                                                               {"null", kNull},
                                                                               {"number", kNumber},
                                                                               {"object", kObject},
                                                                               {"string", kString}});

int count_in(const Field& field) {
  return static_cast<int>(
      std::min<std::int64_t>(field.integer64(0, std::numeric_limits<std::int64_t>::max()), kUnbounded));
}

long double number_in(const Field& field) {
  if (!field.json().is_number()) field.refuse("a number");
  return field.json().get<long double>();
}

bool was_rounded(const Field& field) {
  return field.json().is_number_float() && std::abs(number_in(field)) >= kPastExactIntegers;
}

/// The numbers lie on its `side`: 1 for above, or -1.
Numbers bounded_by(const Field& field, int side, bool exclusive) {
  Numbers numbers;
  long double value = number_in(field);
  if (was_rounded(field)) value = std::nexttoward(static_cast<double>(value), side * Numbers::kInfinity);
  (side > 0 ? numbers.low : numbers.high) = {value, exclusive};
  return numbers;
}

/// One step of a JSON pointer in a URI's fragment.
std::string unescaped(std::string_view step) {
  std::string text;
  for (std::size_t i = 0; i < step.size(); ++i) {
    unsigned char byte = step[i];
    if (byte == '%' && i + 2 < step.size())
      i += std::from_chars(&step[i + 1], &step[i + 1] + 2, byte, 16).ptr - &step[i + 1];
    text += static_cast<char>(byte);
  }
  return replace_all(replace_all(text, "~1", "/"), "~0", "~");
}

class Reader {
 public:
  Reader(Field root, Effort& effort) : root_(std::move(root)), effort_(effort) {}

  /// References may chain without end, so schemas wait in a queue, and not on the stack.
  Schemas read(Types types) && {
    add(root_, {});
    add(root_, {.binds = true, .types = 0});
    add(root_, {.binds = types != kAnyType, .types = types, .all_of = {kRoot + 1}});
    schema_at(root_);
    for (; !unread_.empty(); unread_.pop()) read_keywords(unread_.front().first, schemas_[unread_.front().second]);
    return std::move(schemas_);
  }

 private:
  SchemaId add(const Field& place, Schema schema) {
    effort_.move_to(schema.path = place.path());
    effort_.spend(kStepsPerSchema);
    schemas_.push_back(std::move(schema));
    return static_cast<SchemaId>(schemas_.size()) - 1;
  }

  SchemaId schema_at(const Field& field) {
    return remember(ids_, &field.json(), [&] {
      unread_.emplace(field, add(field, {}));
      return unread_.back().second;
    });
  }

  std::vector<SchemaId> schemas_in(const Field& list) {
    std::vector<SchemaId> ids;
    for (const Field& item : list.items()) ids.push_back(schema_at(item));
    if (ids.empty()) list.refuse("a list of at least one schema");
    return ids;
  }

  void read_keywords(const Field& field, Schema& schema) {
    if (field.json().is_boolean()) {
      schema.binds = true;
      schema.types = field.boolean(true) ? kAnyType : 0;
      return;
    }
    if (!field.json().is_object()) field.refuse("a schema: an object, true or false");
    for (const auto& [key, value] : field.members()) {
      if (key == "$schema") {
        if (value.text().find("://json-schema.org/") == std::string::npos)
          value.refuse("the drafts of json-schema.org");
        continue;
      }
      const bool is_root_id = key == "$id" && &field.json() == &root_.json();
      if (std::ranges::binary_search(kAnnotations, key) || key.starts_with("x-") || is_root_id) continue;
      if (read_combination(key, value, schema)) continue;
      if (!read_type(key, value, field, schema) && !read_number(key, value, schema.numbers) &&
          !read_string(key, value, schema) && !read_array(key, value, field, schema) &&
          !read_object(key, value, schema)) {
        value.reject("is a keyword that fresco cannot enforce; leave it out, and check it yourself");
      }
      schema.binds = true;
    }
  }

  // Each of these returns whether the keyword is one of its own.

  bool read_combination(const std::string& key, const Field& value, Schema& schema) {
    if (key == "$ref") {
      schema.all_of.push_back(schema_at(resolve(value)));
    } else if (key == "allOf") {
      std::ranges::copy(schemas_in(value), std::back_inserter(schema.all_of));
    } else if (key == "anyOf" || key == "oneOf") {
      schema.all_of.push_back(
          add(value, {.binds = true, .alternatives = schemas_in(value), .exclusive = key == "oneOf"}));
    } else if (key == "const") {
      schema.all_of.push_back(constant(value));
    } else if (key == "enum") {
      Schema choice{.binds = true, .alternatives = {kNoValue}};
      for (const Field& item : value.items()) choice.alternatives.push_back(constant(item));
      schema.all_of.push_back(add(value, std::move(choice)));
    } else if (key == "not" && value.json() == json::object()) {  // how Zod says that a value is absent
      schema.all_of.push_back(kNoValue);
    } else {
      return false;
    }
    return true;
  }

  static bool read_type(const std::string& key, const Field& value, const Field& whole, Schema& schema) {
    if (key != "type") return key == "nullable";
    schema.types = whole["nullable"].boolean(false) ? kNull : 0;
    bool fractions = false;
    for (const Field& name : value.is_list() ? value.items() : std::vector{value}) {
      const auto* type = std::ranges::find(kTypeNames, name.text(), [](const auto& entry) { return entry.first; });
      if (type == kTypeNames.end()) name.refuse(fmt::format("{}", fmt::join(std::views::keys(kTypeNames), ", ")));
      schema.types |= type->second;
      fractions |= type->first == "number";
    }
    schema.numbers.whole |= !fractions;
    return true;
  }

  static bool read_number(const std::string& key, const Field& value, Numbers& numbers) {
    constexpr int kMaxDivisor = 1000;
    if (key == "minimum" || key == "exclusiveMinimum") {
      numbers.narrow_to(bounded_by(value, 1, key != "minimum"));
    } else if (key == "maximum" || key == "exclusiveMaximum") {
      numbers.narrow_to(bounded_by(value, -1, key != "maximum"));
    } else if (key == "multipleOf") {
      numbers.narrow_to({.whole = true, .multiple_of = value.integer(1, kMaxDivisor)});
    } else {
      return false;
    }
    return true;
  }

  bool read_string(const std::string& key, const Field& value, Schema& schema) {
    if (key == "minLength") {
      schema.length.least = count_in(value);
    } else if (key == "maxLength") {
      schema.length = schema.length.within({0, count_in(value)});
    } else if (key == "pattern") {
      schema.patterns.push_back(pattern(value, value.text(), Match::anywhere));
    } else if (key == "format") {
      const auto format = formats().find(value.text());
      if (format == formats().end()) value.refuse(fmt::format("{}", fmt::join(std::views::keys(formats()), ", ")));
      schema.patterns.push_back(pattern(value, format->second.regex, Match::whole));
      schema.length = schema.length.within({0, format->second.most_characters});
    } else {
      return false;
    }
    return true;
  }

  bool read_array(const std::string& key, const Field& value, const Field& whole, Schema& schema) {
    if (key == "prefixItems" || (key == "items" && value.is_list() && !whole["prefixItems"].present())) {
      schema.first_items = schemas_in(value);
    } else if (key == "items" || (key == "additionalItems" && whole["items"].is_list())) {
      schema.other_items = schema_at(value);
    } else if (key == "minItems") {
      schema.items.least = count_in(value);
    } else if (key == "maxItems") {
      schema.items.most = count_in(value);
    } else {
      return key == "uniqueItems" && !value.boolean(false);
    }
    return true;
  }

  bool read_object(const std::string& key, const Field& value, Schema& schema) {
    if (key == "properties") {
      for (const auto& [name, member] : value.members_as_written())
        schema.properties.emplace_back(name, schema_at(member));
    } else if (key == "required") {
      for (const Field& name : value.items()) schema.required.push_back(name.text());
    } else if (key == "additionalProperties") {
      schema.other_properties = schema_at(value);
    } else if (key == "propertyNames") {
      schema.property_names = schema_at(value);
    } else {
      return false;
    }
    return true;
  }

  SchemaId constant(const Field& field) {
    const json& value = field.json();
    Schema schema{.binds = true, .types = value.is_null() ? kNull : value == true ? kTrue : kFalse};
    if (value.is_number()) {
      if (was_rounded(field)) field.refuse("constants of less than 2^63");
      schema.types = kNumber;
      schema.numbers = {{number_in(field)}, {number_in(field)}, value.is_number_integer()};
    } else if (value.is_string()) {
      schema.types = kString;
      schema.text = field.text();
    } else if (value.is_array()) {
      schema.types = kArray;
      for (const Field& item : field.items()) schema.first_items.push_back(constant(item));
      schema.items.least = schema.items.most = static_cast<int>(value.size());
    } else if (value.is_object()) {
      schema.types = kObject;
      schema.other_properties = kNoValue;
      for (const auto& [name, member] : field.members_as_written()) {
        schema.properties.emplace_back(schema.required.emplace_back(name), constant(member));
      }
    }
    return add(field, std::move(schema));
  }

  std::shared_ptr<const Dfa> pattern(const Field& place, const std::string& regex, Match match) {
    effort_.move_to(place.path());
    return remember(patterns_, {regex, match},
                    [&] { return std::make_shared<const Dfa>(compile_regex(regex, match, effort_)); });
  }

  Field resolve(const Field& reference) {
    const std::string text = reference.text();
    if (text != "#" && !text.starts_with("#/")) reference.refuse("pointers within the schema, such as #/$defs/Name");
    Field target = root_;
    for (const auto piece : std::views::split(text, '/') | std::views::drop(1)) {
      const std::string step = unescaped({piece.begin(), piece.end()});
      const json& parent = target.json();
      std::size_t index = parent.size();
      std::from_chars(step.data(), step.data() + step.size(), index);
      if (parent.is_array() ? index >= parent.size() : !parent.contains(step)) {
        reference.reject("points at nothing in the schema; define what it names");
      }
      if (&parent != &root_.json() && parent.contains("$id") && parent["$id"].is_string()) {
        reference.reject("leads into a schema with an $id of its own; leave that out");
      }
      effort_.spend(parent.is_array() ? 4 * parent.size() : 4);
      target = parent.is_array() ? target.items()[index] : target[step];
    }
    return target;
  }

  Field root_;
  Effort& effort_;
  Schemas schemas_;
  std::map<const json*, SchemaId> ids_;
  std::queue<std::pair<Field, SchemaId>> unread_;
  std::map<std::pair<std::string, Match>, std::shared_ptr<const Dfa>> patterns_;
};

}  // namespace

Schemas read_schema(const std::string& text, const std::string& name, Types types, Effort& effort) {
  effort.move_to(name);
  if (text.size() > kMaxSchemaBytes) effort.reject(fmt::format("has more than {} bytes; shorten it", kMaxSchemaBytes));
  effort.spend(text.size() / 2);
  return Reader(Field::from_user(text, name, name), effort).read(types);
}

}  // namespace fresco::grammar
