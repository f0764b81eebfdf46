#include "grammar/schema.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <queue>
#include <ranges>

#include "base/json.h"
#include "grammar/draft.h"
#include "grammar/formats.h"
#include "grammar/memoize.h"
#include "grammar/references.h"
#include "grammar/regex.h"

namespace fresco::grammar {
namespace {

using nlohmann::json;

/// The JSON parser rounds integers of this size and above to doubles.
constexpr long double kPastExactIntegers = 0x1p63L;

constexpr std::size_t kBytesParsedPerStep = 2;
constexpr std::size_t kKeyBytesCopiedPerStep = 4;

constexpr auto kTypeNames = std::to_array<std::pair<std::string_view, Types>>({{"array", kArray},
                                                                               {"boolean", kFalse | kTrue},
                                                                               {"integer", kNumber},
                                                                               {"null", kNull},
                                                                               {"number", kNumber},
                                                                               {"object", kObject},
                                                                               {"string", kString}});

int count_in(const Field& field) {
  const std::int64_t count = field.integer64(0, std::numeric_limits<std::int64_t>::max());
  return static_cast<int>(std::min<std::int64_t>(count, kUnbounded));
}

long double number_in(const Field& field) {
  if (!field.json().is_number()) field.refuse("a number");
  return field.json().get<long double>();
}

bool was_rounded(const Field& field) {
  return field.json().is_number_float() && std::abs(number_in(field)) >= kPastExactIntegers;
}

Numbers::Bound bound_in(const Field& field, bool exclusive) {
  return {number_in(field), exclusive, was_rounded(field)};
}

Numbers multiples_of(const Field& field) {
  const std::optional<Decimal> divisor = Decimal::of(static_cast<double>(number_in(field)));
  if (!divisor) {
    field.refuse(fmt::format("positive numbers whose digits, without the point, are at most {}", kMaxDivisor));
  }
  if (divisor == Decimal{1}) return {.whole = true};
  return {.whole = divisor->places == 0, .multiple_of = divisor};
}

class Reader {
 public:
  Reader(const Field& root, Effort& effort) : root_(root), current_{root, root}, effort_(effort) {
    if (!root.json().is_object()) return;
    names_draft_ = root["$schema"].present();
    draft_ = draft_named_by(root["$schema"]);
  }

  /// A chain of references can be very long, so unread schemas wait in a queue and the reader does not recurse.
  Schemas read(Types types) && {
    constexpr SchemaId kDocument = kRoot + 1;
    add(root_, {});                                                                        // kAnyValue
    add(root_, {.constrains = true, .types = 0});                                          // kNoValue
    add(root_, {.constrains = types != kAnyType, .types = types, .all_of = {kDocument}});  // kRoot
    schema_at(root_);                                                                      // kDocument
    for (; !unread_.empty(); unread_.pop()) {
      current_ = std::move(unread_.front().first);
      read_keywords(current_.schema, schemas_[unread_.front().second]);
    }
    return std::move(schemas_);
  }

 private:
  SchemaId add(const Field& place, Schema schema) {
    schema.path = place.path();
    effort_.move_to(schema.path);
    effort_.spend(kStepsPerSchema);
    schemas_.push_back(std::move(schema));
    return static_cast<SchemaId>(schemas_.size()) - 1;
  }

  SchemaId schema_at(Located located) {
    return memoize(ids_, &located.schema.json(), [&] {
      const SchemaId id = add(located.schema, {});
      unread_.emplace(std::move(located), id);
      return id;
    });
  }

  SchemaId schema_at(const Field& field) { return schema_at(locate(field, current_.resource, draft_)); }

  std::vector<SchemaId> schemas_in(const Field& list) {
    std::vector<SchemaId> ids;
    for (const Field& item : list.items()) ids.push_back(schema_at(item));
    if (ids.empty()) list.refuse("a list of at least one schema");
    return ids;
  }

  /// Another keyword of the schema that is being read.
  [[nodiscard]] Field beside(std::string_view keyword) const { return current_.schema[keyword]; }

  [[nodiscard]] KeywordRole role_here(const std::string& keyword) const {
    const KeywordRole own = role_of(keyword, draft_);
    // Up to draft 7, a validator ignores whatever stands beside a reference.
    const bool is_hidden = draft_ <= Draft::draft7 && keyword != "$ref" && current_.schema.json().contains("$ref");
    return own == KeywordRole::assertion && is_hidden ? KeywordRole::advisory : own;
  }

  void read_keywords(const Field& field, Schema& schema) {
    if (field.json().is_boolean()) {
      schema.constrains = !field.boolean(true);
      schema.types = schema.constrains ? 0 : kAnyType;
      return;
    }
    if (!field.json().is_object()) field.refuse("a schema: an object, true or false");
    Schema advice{.advisory = true};
    std::optional<Field> first_advice;
    for (const auto& [key, value] : field.members()) {
      const KeywordRole kind = role_here(key);
      if (kind == KeywordRole::unsupported) {
        value.reject("is a keyword that fresco cannot enforce; leave it out, and check it yourself");
      } else if (kind == KeywordRole::assertion) {
        read_keyword(key, value, schema);
      } else if (kind == KeywordRole::advisory) {
        read_keyword(key, value, advice);
        if (!first_advice) first_advice = value;
      }
    }
    const bool advises = advice.constrains || !advice.all_of.empty();
    if (first_advice && advises) schema.all_of.push_back(add(*first_advice, std::move(advice)));
  }

  void read_keyword(const std::string& key, const Field& value, Schema& schema) {
    if (read_combination(key, value, schema)) return;
    schema.constrains |= read_type(key, value, schema) || read_number(key, value, schema.numbers) ||
                         read_string(key, value, schema) || read_array(key, value, schema) ||
                         read_object(key, value, schema);
  }

  // Each of these functions reads one group of keywords. It returns whether the keyword is in its group and constrains
  // the value.

  bool read_combination(const std::string& key, const Field& value, Schema& schema) {
    if (key == "$ref") {
      schema.all_of.push_back(schema_at(resolve(value, current_.resource, draft_, effort_)));
    } else if (key == "allOf") {
      std::ranges::copy(schemas_in(value), std::back_inserter(schema.all_of));
    } else if (key == "anyOf" || key == "oneOf") {
      schema.all_of.push_back(union_of(value, key == "oneOf"));
    } else if (key == "const") {
      schema.all_of.push_back(constant(value));
    } else if (key == "enum") {
      std::vector<SchemaId> constants{kNoValue};
      for (const Field& item : value.items()) constants.push_back(constant(item));
      schema.all_of.push_back(any_of(value, std::move(constants)));
    } else if (key == "not") {
      schema.all_of.push_back(negation(value));
    } else if (key == "if") {
      schema.all_of.push_back(conditional(value));
    } else {
      return false;
    }
    return true;
  }

  bool read_type(const std::string& key, const Field& value, Schema& schema) const {
    if (key != "type") return false;
    // `nullable` is OpenAPI's. In a schema that names a draft it is only an annotation, so null would be invalid.
    const bool is_nullable = !names_draft_ && beside("nullable").boolean(false);
    schema.types = is_nullable ? kNull : 0;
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

  // In draft 4 and in OpenAPI 3.0, `exclusiveMinimum` is a flag on `minimum`.
  bool read_number(const std::string& key, const Field& value, Numbers& numbers) const {
    if (key == "minimum") {
      numbers.narrow_to({.low = bound_in(value, beside("exclusiveMinimum").json() == true)});
    } else if (key == "maximum") {
      numbers.narrow_to({.high = bound_in(value, beside("exclusiveMaximum").json() == true)});
    } else if (key == "exclusiveMinimum" && !value.json().is_boolean()) {
      numbers.narrow_to({.low = bound_in(value, true)});
    } else if (key == "exclusiveMaximum" && !value.json().is_boolean()) {
      numbers.narrow_to({.high = bound_in(value, true)});
    } else if (key == "multipleOf") {
      numbers.narrow_to(multiples_of(value));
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
    } else {
      return key == "format" && read_format(value, schema);
    }
    return true;
  }

  bool read_format(const Field& value, Schema& schema) {
    const std::string name = value.text();
    if (name == "idn-email" || name == "idn-hostname") {
      value.reject("is a format that fresco cannot enforce; use email or hostname, or leave it out");
    }
    const auto format = formats().find(name);
    if (format == formats().end()) return false;
    schema.patterns.push_back(pattern(value, format->second.regex, Match::whole));
    schema.length = schema.length.within({0, format->second.most_characters});
    return true;
  }

  bool read_array(const std::string& key, const Field& value, Schema& schema) {
    if (key == "prefixItems" || (key == "items" && value.is_list() && !beside("prefixItems").present())) {
      if (!value.items().empty()) schema.first_items = schemas_in(value);
    } else if (key == "items") {
      schema.other_items = schema_at(value);
    } else if (key == "additionalItems" && beside("items").is_list()) {
      // `additionalItems` may be advisory while `items` is not. The two then go into different `Schema`s, and this one
      // needs the tuple's length too.
      schema.first_items.resize(beside("items").json().size(), kAnyValue);
      schema.other_items = schema_at(value);
    } else if (key == "minItems") {
      schema.items.least = count_in(value);
    } else if (key == "maxItems") {
      schema.items.most = count_in(value);
    } else if (key == "uniqueItems") {
      schema.unique_items = value.boolean(false);
    } else {
      return false;
    }
    return true;
  }

  bool read_object(const std::string& key, const Field& value, Schema& schema) {
    if (key == "properties") {
      for (const auto& [name, member] : value.members_as_written()) {
        schema.properties.emplace_back(name, schema_at(member));
      }
    } else if (key == "patternProperties") {
      for (const auto& [regex, member] : value.members_as_written()) {
        schema.pattern_properties.emplace_back(pattern(member, regex, Match::anywhere), schema_at(member));
      }
    } else if (key == "additionalProperties") {
      schema.other_properties = schema_at(value);
    } else if (key == "propertyNames") {
      schema.property_names = schema_at(value);
    } else if (key == "required") {
      for (const Field& name : value.items()) schema.required.push_back(name.text());
    } else if (key == "minProperties") {
      schema.members.least = count_in(value);
    } else if (key == "maxProperties") {
      schema.members.most = count_in(value);
    } else if (key == "dependencies" || key == "dependentRequired" || key == "dependentSchemas") {
      for (const auto& [name, member] : value.members_as_written()) read_dependency(name, member, schema);
    } else {
      return false;
    }
    return true;
  }

  // A dependent schema becomes a choice: the key is absent, or it is present and the object fits the schema.
  void read_dependency(const std::string& key, const Field& demand, Schema& schema) {
    if (demand.is_list()) {
      for (const Field& needed : demand.items()) {
        effort_.spend(key.size() / kKeyBytesCopiedPerStep);
        schema.dependencies.emplace_back(key, needed.text());
      }
      return;
    }
    const SchemaId absent = add(demand, {.constrains = true, .properties = {{key, kNoValue}}});
    const SchemaId present =
        add(demand, {.constrains = true, .types = kObject, .all_of = {schema_at(demand)}, .required = {key}});
    schema.all_of.push_back(any_of(demand, {absent, present}));
  }

  SchemaId any_of(const Field& place, std::vector<SchemaId> alternatives) {
    return add(place, {.constrains = true, .alternatives = std::move(alternatives)});
  }

  SchemaId union_of(const Field& list, bool exclusive) {
    Schema schema{.constrains = true, .alternatives = schemas_in(list), .exclusive = exclusive};
    const Field discriminator = beside("discriminator");
    if (discriminator.json().is_object() && discriminator["propertyName"].is_text()) {
      schema.discriminator = discriminator["propertyName"].text();
    }
    return add(list, std::move(schema));
  }

  SchemaId negation(const Field& field) { return add(field, {.constrains = true, .negated = schema_at(field)}); }

  // `if` becomes a choice: the value fits the condition and `then`, or it breaks the condition and fits `else`.
  SchemaId conditional(const Field& condition) {
    const auto branch = [&](std::string_view keyword) {
      return beside(keyword).present() ? schema_at(beside(keyword)) : kAnyValue;
    };
    const SchemaId then = branch("then");
    const SchemaId otherwise = branch("else");
    if (then == kAnyValue && otherwise == kAnyValue) return kAnyValue;
    const SchemaId holds = add(condition, {.all_of = {schema_at(condition), then}});
    const SchemaId fails = add(condition, {.all_of = {negation(condition), otherwise}});
    return any_of(condition, {holds, fails});
  }

  // A constant becomes the schema that only this value fits.
  SchemaId constant(const Field& field) {
    const json& value = field.json();
    Schema schema{.constrains = true};
    if (value.is_null()) {
      schema.types = kNull;
    } else if (value.is_boolean()) {
      schema.types = value == true ? kTrue : kFalse;
    } else if (value.is_number()) {
      if (was_rounded(field)) field.refuse("constants of less than 2^63");
      schema.types = kNumber;
      schema.numbers = {.low = {number_in(field)}, .high = {number_in(field)}, .whole = value.is_number_integer()};
    } else if (value.is_string()) {
      schema.types = kString;
      schema.text = field.text();
    } else if (value.is_array()) {
      schema.types = kArray;
      for (const Field& item : field.items()) schema.first_items.push_back(constant(item));
      const auto length = static_cast<int>(value.size());
      schema.items = {length, length};
    } else if (value.is_object()) {
      schema.types = kObject;
      schema.other_properties = kNoValue;
      for (const auto& [name, member] : field.members_as_written()) {
        schema.required.emplace_back(name);
        schema.properties.emplace_back(name, constant(member));
      }
    }
    return add(field, std::move(schema));
  }

  Pattern pattern(const Field& place, const std::string& regex, Match match) {
    effort_.move_to(place.path());
    return memoize(patterns_, {regex, match},
                   [&] { return std::make_shared<const Dfa>(compile_regex(regex, match, effort_)); });
  }

  Field root_;
  Located current_;
  Effort& effort_;
  Draft draft_ = Draft::draft2020;
  bool names_draft_ = false;
  Schemas schemas_;
  std::map<const json*, SchemaId> ids_;
  std::queue<std::pair<Located, SchemaId>> unread_;
  std::map<std::pair<std::string, Match>, Pattern> patterns_;
};

}  // namespace

Schemas read_schema(const std::string& text, const std::string& name, Types types, Effort& effort) {
  effort.move_to(name);
  if (text.size() > kMaxSchemaBytes) effort.reject(fmt::format("has more than {} bytes; shorten it", kMaxSchemaBytes));
  effort.spend(text.size() / kBytesParsedPerStep);
  return Reader(Field::from_user(text, name, name), effort).read(types);
}

}  // namespace fresco::grammar
