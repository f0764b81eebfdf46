#include <fmt/format.h>

#include <random>

#include "grammar/expectations.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

TEST(ObjectTest, KeysComeAsWrittenAndOthersLast) {
  expect_schema(R"({"properties": {"z": {"const": 1}, "a": {"const": 2}, "m": false}, "required": ["a"],
                    "additionalProperties": {"type": "null"}})",
                {R"({"a":2})", R"({"z":1,"a":2,"zz":null,"":null})"},
                {"{}", R"({"z":1})", R"({"a":2,"z":1})", R"({"a":2,"a":null})", R"({"a":2,"\u0061":null})",
                 R"({"a":2,"m":null})", R"({"a":2,"b":1})", R"({,"a":2})", R"({"a":2,})"});
  expect_schema(R"({"propertyNames": {"enum": ["a", "bc"]}, "properties": {"d": {}}})", {R"({"bc":1,"a":2})"},
                {R"({"b":1})", R"({"d":1})"});
}

TEST(ObjectTest, AKeyFitsEachPatternThatMatchesIt) {
  expect_schema(R"({"properties": {"ab": {"type": "integer"}}, "additionalProperties": {"type": "null"},
                    "patternProperties": {"^a": {"minimum": 1}, "b$": {"maximum": 2}, "^no": false}})",
                {R"({"ab":2,"b":0,"a":3,"a-b":1.5,"c":null})", R"({"\u0061":"text"})"},
                {R"({"ab":3})", R"({"ab":1.5})", R"({"a":0})", R"({"a-b":3})", R"({"a-b":0})", R"({"c":1})",
                 R"({"not":null})", R"({"b\n":null})"});
  // A pattern exempts a key only from the `additionalProperties` beside it.
  expect_schema(R"({"patternProperties": {"^x": {}}, "additionalProperties": false,
                    "allOf": [{"patternProperties": {"1": {}}, "additionalProperties": {"type": "null"}}]})",
                {R"({"x1":5,"x2":null})"}, {R"({"x2":5})", R"({"y1":5})"});
}

TEST(ObjectTest, KeysThatMustBeManyDiffer) {
  expect_schema(
      R"({"minProperties": 2, "patternProperties": {"^n": {"type": "null"}}, "additionalProperties": {"const": 1}})",
      {R"({"a":1,"n":null})", R"({"n":null , "nn":null,"a":1})"},
      {R"({"a":1})", R"({"a":1,"a":1})", R"({"a":1,"\u0061":1})", R"({"a":null,"n":1})"});
  Language few(
      R"({"type": "object", "minProperties": 3, "properties": {"a": {}, "b": {}}, "propertyNames": {"pattern": "^[a-d]$"}})");
  EXPECT_TRUE(few.has(R"({"b":1,"d":1,"c":1})"));
  EXPECT_EQ(few.completion_of(R"({"c)"), std::nullopt) << "only d could follow";
  EXPECT_THAT(refusal_of(R"({"type": "object", "minProperties": 3, "propertyNames": {"enum": ["a", "b"]}})"),
              HasSubstr("allows no value"));

  const Request call{.tools = {{.name = "f", .parameters = R"({"minProperties": 2})", .strict = true}},
                     .tool_choice = {.required = true}};
  expect_language(call, {"«call:f{a:1,a b:2}»", "«call:f{§a§:1,b:2}»"},
                  {"«call:f{a:1,§a§:2}»", "«call:f{§a§:1,a :2}»"});
}

constexpr int kDeclared = 5;
constexpr int kKeys = kDeclared + 2;

std::string key_name(unsigned index) { return {static_cast<char>('a' + index)}; }

/// Each of its declared keys has a constant of its own length, so that they differ in cost.
Json random_object_schema(std::mt19937& random) {
  Json schema{{"type", "object"}, {"required", Json::array()}, {"dependentRequired", Json::object()}};
  for (int key = 0; key < kDeclared; ++key) {
    const bool is_possible = random() % 12 != 0;
    schema["properties"][key_name(key)] = is_possible ? Json{{"const", std::string(random() % 9, '#')}} : Json(false);
    if (random() % 8 == 0) schema["required"].push_back(key_name(key));
  }
  schema["additionalProperties"] = random() % 2 == 0 ? Json(false) : Json{{"const", ""}};
  for (unsigned count = random() % 5; count > 0; --count) {
    schema["dependentRequired"][key_name(random() % kDeclared)].push_back(key_name(random() % kDeclared));
  }
  schema["minProperties"] = random() % 2 == 0 ? 0 : random() % 5;
  if (random() % 2 == 0) schema["maxProperties"] = random() % 6;
  return schema;
}

bool fits(const Json& object, const Json& schema) {
  const auto has = [&](const Json& key) { return object.contains(key.get<std::string>()); };
  for (const auto& member : object.items()) {
    if (schema["properties"].value(member.key(), schema["additionalProperties"]) == false) return false;
    if (!std::ranges::all_of(schema["dependentRequired"].value(member.key(), Json::array()), has)) return false;
  }
  return std::ranges::all_of(schema["required"], has) && object.size() >= schema["minProperties"] &&
         object.size() <= schema.value("maxProperties", 100U);
}

Json object_of(unsigned keys, const Json& schema) {
  Json object = Json::object();
  for (unsigned key = 0; key < kKeys; ++key) {
    if ((keys >> key & 1U) == 0) continue;
    const Json member = schema["properties"].value(key_name(key), Json(false));
    object[key_name(key)] = member.is_object() ? member["const"] : "";
  }
  return object;
}

TEST(ObjectTest, CountsAndDependenciesAgreeWithEverySetOfKeys) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int compiled = 0;
  for (int round = 0; round < 300; ++round) {
    const Json schema = random_object_schema(random);
    SCOPED_TRACE(schema.dump());
    const std::string refusal = refusal_of(schema.dump());
    if (refusal.find("cannot be enforced together") != std::string::npos) continue;
    std::optional<Language> language;
    if (refusal == "no error") language.emplace(schema.dump());
    compiled += language ? 1 : 0;
    for (unsigned keys = 0; keys < 1U << kKeys; ++keys) {
      const Json object = object_of(keys, schema);
      const std::string text = object.dump();
      ASSERT_EQ(language && language->has(text), fits(object, schema)) << text;
      if (!language) continue;
      const std::optional<std::string> completion = language->completion_of(text.substr(0, random() % text.size()));
      ASSERT_TRUE(!completion || fits(Json::parse(*completion), schema)) << completion.value_or("");
    }
  }
  EXPECT_GT(compiled, 150);
}

TEST(ObjectTest, DependenciesOfDraft7) {
  expect_schema(R"({"properties": {"a": {}, "b": {}, "c": {}},
                    "dependencies": {"b": ["a", "z"], "c": {"properties": {"a": {"type": "null"}}}}})",
                {R"({"a":1})", R"({"a":1,"b":1,"z":1})", R"({"a":null,"c":1})"},
                {R"({"b":1,"z":1})", R"({"a":1,"b":1})", R"({"a":1,"c":1})"});
}

/// All the first keys come before the second ones, so any set of the second may be due.
Json crossing_dependencies(int pairs) {
  Json schema;
  for (const char* half : {"first", "second"}) {
    for (int pair = 0; pair < pairs; ++pair) schema["properties"][fmt::format("{}{}", half, pair)] = true;
  }
  for (int pair = 0; pair < pairs; ++pair) {
    schema["dependentRequired"][fmt::format("first{}", pair)] = {fmt::format("second{}", pair)};
  }
  return schema;
}

TEST(ObjectTest, DependenciesDoNotMultiply) {
  expect_schema(crossing_dependencies(500).dump(), {R"({"first3":1,"first499":1,"second3":1,"second499":1})"},
                {R"({"first3":1,"first499":1,"second499":1})"});
  EXPECT_THAT(refusal_of(crossing_dependencies(513).dump()), HasSubstr("more than 1024 optional keys"));
}

}  // namespace
}  // namespace fresco::test
