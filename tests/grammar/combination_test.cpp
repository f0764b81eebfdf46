// `oneOf`, `not` and `if`.
#include <random>

#include "grammar/expectations.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

constexpr const char* kPets = R"([
    {"type": "object", "properties": {"kind": {"const": "cat"}, "lives": {"type": "integer"}}, "required": ["lives"]},
    {"type": "object", "properties": {"kind": {"enum": ["dog", "wolf"]}, "barks": {}}, "required": ["barks"]}])";

TEST(CombinationTest, ADiscriminatorNeedsItsTagEvenWithADefault) {
  const Json schema{{"oneOf", Json::parse(kPets)}, {"discriminator", {{"propertyName", "kind"}}}};
  expect_schema(schema.dump(), {R"({"kind":"cat","lives":9,"barks":1})", R"({"kind":"wolf","barks":1})"},
                {R"({"lives":9})", R"({"kind":"cat","barks":1})"});
}

TEST(CombinationTest, ARecordGoesWithoutTheKeyThatItsRivalRequires) {
  expect_schema(Json{{"oneOf", Json::parse(kPets)}}.dump(),
                {R"({"lives":9,"name":"Tom"})", R"({"kind":"dog","barks":1})"},
                {R"({"lives":9,"barks":1})", R"({"barks":1,"lives":9})"});
}

TEST(CombinationTest, WhatFitsTwoAlternativesIsLeftOut) {
  expect_schema(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", {"1.5"},
                {"1", "1.0", "1.00000000000000001"});
  expect_schema(
      R"({"properties": {"r": {}, "w": {}, "h": {}}, "oneOf": [{"required": ["r"]}, {"required": ["w", "h"]}]})",
      {R"({"r":1})", R"({"r":1,"h":1})", R"({"w":1,"h":1})"}, {R"({"r":1,"w":1,"h":1})", "{}", "null"});
  expect_schema(R"({"type": "array", "oneOf": [{"items": {"type": "string"}}, {"items": {"type": "null"}}]})",
                {R"(["a","b"])", "[null]"}, {"[]", R"(["a",null])"});
}

TEST(CombinationTest, ConditionsOnOneKeyDoNotMultiply) {
  Json schema = Json::parse(R"({"type": "object", "properties": {"kind": {"type": "string"}, "size": {}}})");
  for (int index = 0; index < 30; ++index) {
    const Json condition{{"properties", {{"kind", {{"const", std::to_string(index)}}}}}};
    schema["allOf"].push_back({{"if", condition}, {"then", {{"properties", {{"size", {{"maximum", index}}}}}}}});
  }
  expect_schema(schema.dump(), {R"({"kind":"7","size":7})", R"({"kind":"other","size":99})", R"({"size":0})"},
                {R"({"kind":"7","size":8})", R"({"size":1})"});
}

TEST(CombinationTest, RefusesWhatItCannotRuleOut) {
  const std::vector<std::pair<std::string, std::string>> cases{
      // A validator that takes formats as notes finds that every string fits both.
      {R"({"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]})", "cannot rule out schema.oneOf[1].format; use anyOf"},
      {R"({"oneOf": [{"properties": {"a": {"type": "null"}}}, {"properties": {"b": {"type": "null"}}}]})",
       "schema.oneOf has alternatives that one value can both fit"},
      {R"({"not": {"multipleOf": 3}})", "schema.not needs a value to break schema.not"},
      {R"({"if": {"items": {"type": "null"}}, "then": false})", "schema.if needs a value to break schema.if.items"},
      {R"({"not": {"$ref": "#"}})", "refers to itself"},
  };
  for (const auto& [schema, message] : cases) EXPECT_THAT(refusal_of(schema), HasSubstr(message));
}

/// A validator for the keywords that `random_schema` uses.
bool fits(const Json& value, const Json& schema);

bool fits_keyword(const Json& value, const std::string& keyword, const Json& schema) {
  const Json& demand = schema[keyword];
  const auto fitting = [&] {
    return std::ranges::count_if(demand, [&](const Json& each) { return fits(value, each); });
  };
  if (keyword == "allOf") return fitting() == std::ssize(demand);
  if (keyword == "anyOf") return fitting() > 0;
  if (keyword == "oneOf") return fitting() == 1;
  if (keyword == "not") return !fits(value, demand);
  if (keyword == "if") return fits(value, schema[fits(value, demand) ? "then" : "else"]);
  if (keyword == "const") return value == demand;
  if (keyword == "enum") return std::ranges::count(demand, value) > 0;
  if (keyword == "type") return demand == "integer" ? value.is_number_integer() : demand == value.type_name();
  if (keyword == "minimum") return !value.is_number() || value >= demand;
  if (keyword == "exclusiveMaximum") return !value.is_number() || value < demand;
  if (keyword == "minLength") return !value.is_string() || value.get<std::string>().size() >= demand;
  if (keyword == "pattern") return !value.is_string() || value.get<std::string>().starts_with('a');
  if (keyword == "minItems") return !value.is_array() || value.size() >= demand;
  if (keyword == "prefixItems") return !value.is_array() || value.empty() || fits(value[0], demand[0]);
  if (!value.is_object()) return true;
  if (keyword == "required") return value.contains(demand[0].get<std::string>());
  if (keyword == "maxProperties") return value.size() <= demand;
  if (keyword == "dependentRequired") return !value.contains("a") || value.contains("b");
  return keyword != "properties" || !value.contains(demand.begin().key()) ||
         fits(value[demand.begin().key()], demand.front());
}

bool fits(const Json& value, const Json& schema) {
  for (const auto& member : schema.items()) {
    if (!fits_keyword(value, member.key(), schema)) return false;
  }
  return true;
}

Json random_schema(std::mt19937& random, int depth) {
  static const Json leaves = Json::parse(R"([{}, {"type": "integer"}, {"type": "number"}, {"type": "string"},
      {"type": "object"}, {"type": "array"}, {"const": 1}, {"const": "a"}, {"enum": ["a", "b", null]}, {"enum": [1, 2.5]},
      {"minimum": 1}, {"exclusiveMaximum": 2.5}, {"minLength": 2}, {"pattern": "^a"}, {"minItems": 1},
      {"required": ["a"]}, {"required": ["b"]}, {"maxProperties": 1}, {"dependentRequired": {"a": ["b"]}}])");
  Json schema = leaves[random() % leaves.size()];
  if (depth == 0) return schema;
  const auto inner = [&] { return random_schema(random, static_cast<int>(random() % depth)); };
  const std::string keyword =
      Texts{"allOf", "anyOf", "oneOf", "oneOf", "not", "if", "properties", "prefixItems"}[random() % 8];
  if (keyword == "not") {
    schema[keyword] = inner();
  } else if (keyword == "if") {
    for (const char* part : {"if", "then", "else"}) schema[part] = inner();
  } else if (keyword == "properties") {
    schema[keyword][random() % 2 == 0 ? "a" : "b"] = inner();
  } else {
    for (unsigned count = keyword == "prefixItems" ? 1 : 2 + random() % 2; count > 0; --count)
      schema[keyword].push_back(inner());
  }
  return schema;
}

TEST(CombinationTest, AdmitsExactlyWhatAValidatorDoes) {
  const Json scalars = Json::parse(R"([null, true, 0, 1, 2.5, 3, "a", "b", "ab", "ba"])");
  std::vector<Json> values{Json::array(), Json::object()};
  for (const Json& scalar : scalars) {
    values.insert(values.end(), {scalar, Json::array({scalar}), Json{{"a", scalar}}, Json{{"b", scalar}}});
    for (const Json& second : scalars) values.push_back({{"a", scalar}, {"b", second}});
  }

  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 1000; ++round) {
    const Json schema = Json{{"properties", {{"a", true}, {"b", true}}}, {"allOf", {random_schema(random, 3)}}};
    SCOPED_TRACE(schema.dump());
    const std::string refusal = refusal_of(schema.dump());
    std::optional<Language> language;
    if (refusal == "no error") language.emplace(schema.dump());
    ASSERT_TRUE(language || refusal.find("allows no value") != std::string::npos) << refusal;
    for (const Json& value : values) {
      ASSERT_EQ(language && language->has(value.dump()), fits(value, schema["allOf"][0])) << value;
    }
  }
}

}  // namespace
}  // namespace fresco::test
