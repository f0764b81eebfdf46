#include "chat/tool_schema.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "support/files.h"

namespace fresco::test {
namespace {

using nlohmann::json;

/// A property named `p` of this schema, as the template gets it.
json folded(const char* property, const char* definitions = "{}") {
  const json schema{{"properties", {{"p", json::parse(property)}}}, {"$defs", json::parse(definitions)}};
  return fold_parameters(schema, "tool")["properties"]["p"];
}

TEST(ToolSchema, WhatTheTemplateShowsWholeStaysAsItIs) {
  const char* whole = R"({"type": "object", "description": "A wall.", "nullable": true, "required": ["b", "a"],
      "properties": {"a": {"type": "string", "enum": ["x"]}, "b": {"type": "array", "items": {"minimum": 1}}}})";
  EXPECT_EQ(folded(whole), json::parse(whole));
  EXPECT_EQ(folded(R"({"type": "integer", "title": "P"})"), json::parse(R"({"type": "integer"})"));
}

TEST(ToolSchema, AnOptionalReferenceBecomesItsDefinition) {
  EXPECT_EQ(
      folded(R"({"anyOf": [{"$ref": "#/$defs/A%20b"}, {"type": "null"}], "default": null, "description": "One."})",
             R"({"A b": {"enum": ["x", "y"], "description": "Two."}})"),
      json::parse(R"json({"type": "string", "enum": ["x", "y"], "nullable": true,
                                "description": "One. Two. (default: null)"})json"));
}

TEST(ToolSchema, AUnionOfObjectsBecomesOneWithEveryField) {
  const json joined = folded(R"({"oneOf": [
      {"properties": {"kind": {"const": "cat"}, "lives": {"type": "integer"}}, "required": ["kind", "lives"]},
      {"properties": {"kind": {"const": "dog"}, "tricks": {"type": "string"}}, "required": ["kind"]}]})");
  EXPECT_EQ(joined["properties"]["kind"], json::parse(R"({"type": "string", "enum": ["cat", "dog"]})"));
  EXPECT_EQ(joined["required"], json::array({"kind"}));
  EXPECT_EQ(joined["description"], R"(Give the fields of one of these: (kind="cat", lives) or (kind="dog", tricks?).)");
}

TEST(ToolSchema, ARecursiveDefinitionIsWrittenOnce) {
  const json node = folded(R"({"$ref": "#/$defs/Node"})",
                           R"({"Node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}})");
  EXPECT_EQ(node["properties"]["next"],
            json::parse(R"({"type": "object", "description": "Has the same schema as p."})"));
}

TEST(ToolSchema, ItsSizeStaysLinear) {
  json doubling;
  json unions{{"const", "\"quoted\""}};
  for (int level = 0; level < 50; ++level) {
    const json next{{"$ref", fmt::format("#/$defs/{}", level + 1)}};
    doubling[std::to_string(level)]["properties"] = {{"a", next}, {fmt::format("b{}", level), next}};
    unions = {{"anyOf", json::array({unions, {{"type", "integer"}, {"minimum", level}}})}};
  }
  const std::string shown = folded(R"({"$ref": "#/$defs/0"})", doubling.dump().c_str()).dump();
  EXPECT_LT(shown.size(), 200'000);
  EXPECT_THAT(shown, testing::HasSubstr("b49"));
  EXPECT_LT(folded(unions.dump().c_str()).dump().size(), 10'000);
}

TEST(ToolSchema, AnEndlessChainOfReferencesIsRefused) {
  json chain;
  for (int link = 0; link < 1000; ++link) chain[std::to_string(link)]["$ref"] = fmt::format("#/$defs/{}", link + 1);
  EXPECT_THAT(error_of(ErrorKind::invalid, [&] { folded(R"({"$ref": "#/$defs/0"})", chain.dump().c_str()); }),
              testing::HasSubstr("the tool tool nests"));
}

}  // namespace
}  // namespace fresco::test
