#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "base/text.h"
#include "grammar/expectations.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

TEST(SchemaTest, AnyValueIsJson) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  expect_schema("{}",
                {"null", "-0.5e+10", " {\n  \"a\" : [ 1, {} ]\r\n}\t", R"("\"\u00e9\uD83D\ude00\/é")", nested(64)},
                {"", "01", "1.", "+1", "[1,]", "{a:1}", "{}{}", "\"\n\"", R"("\ud83d")", R"("\x")", "\"\xC3\"",
                 "\"\xED\xA0\x80\"", "\"\xC0\x80\"", "1e999", nested(65), "[" + std::string(65, ' ') + "]"});
}

TEST(SchemaTest, UnknownKeywordsAndFormatsAreNotes) {
  expect_schema(R"({"id": "a", "markdownDescription": {"type": "null"}, "type": "string", "format": "path"})",
                {R"("any thing")"}, {"null"});
  expect_schema(R"({"type": "integer", "format": "uint32", "maximum": 8})", {"8"}, {"9"});
  expect_schema(R"({"then": false, "additionalItems": false, "minContains": 3})", {"[1]"}, {});
}

TEST(SchemaTest, DraftsDiffer) {
  const auto in_draft = [](int draft, const std::string& keywords) {
    return fmt::format(R"({{"$schema": "http://json-schema.org/draft-0{}/schema#", {}}})", draft, keywords);
  };
  expect_schema(in_draft(4, R"("minimum": 1, "exclusiveMinimum": true, "maximum": 3, "exclusiveMaximum": false)"),
                {"1.5", "3"}, {"1", "3.5"});
  expect_schema(in_draft(7, R"("type": "integer", "nullable": true)"), {"1"}, {"null"});
  expect_schema(in_draft(7, R"("prefixItems": [{}], "items": {"type": "null"})"), {"[null]"}, {"[1]"});
  // Draft 4 has no `const`, so its validators would find that a value fits both.
  EXPECT_THAT(refusal_of(in_draft(4, R"("oneOf": [{"const": 1}, {"const": 2}])")),
              HasSubstr("cannot rule out schema.oneOf[1].const"));

  const std::string nested = R"("definitions": {"a": {"type": "null"}}, "items":
      {"id": "other.json", "definitions": {"a": {"type": "integer"}}, "items": {"$ref": "#/definitions/a"}})";
  expect_schema(in_draft(4, nested), {"[[1]]"}, {"[[null]]"});
  expect_schema(in_draft(7, nested), {"[[null]]"}, {"[[1]]"});
}

TEST(SchemaTest, Arrays) {
  expect_schema(
      R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": {"type": "null"}, "minItems": 1, "maxItems": 4})",
      {"[1]", "[1,2]", "[1,2,null,null]"}, {"[]", "[2]", "[1,null]", "[1,2,3]", "[1,2,null,null,null]"});
  expect_schema(R"({"items": [{"const": 1}], "additionalItems": false})", {"[]", "[1]"}, {"[1,1]"});
}

TEST(SchemaTest, LengthsCountCharacters) {
  expect_schema(R"({"minLength": 2, "maxLength": 3})", {R"("é😀")", R"("\n\ud83d\ude00a")"}, {R"("😀")", R"("abcd")"});
  expect_schema(R"({"pattern": "^a+b$", "minLength": 3, "maxLength": 4})", {R"("aab")", R"("a\u0061ab")"},
                {R"("ab")", R"("aaaab")"});
  expect_schema(R"({"enum": ["a", "abc", 5], "minLength": 2, "type": "string"})", {R"("abc")"}, {R"("a")", "5"});
}

TEST(SchemaTest, EveryCharacterIsSpelledInEachWay) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto some_character = [&] { return static_cast<char32_t>(random() % 0x110000 >> random() % 16); };
  for (int round = 0; round < 200; ++round) {
    const auto [first, last] = std::minmax({some_character(), some_character()});
    Language language(
        fmt::format(R"({{"pattern": "^[\\u{{{:x}}}-\\u{{{:x}}}]$"}})", std::uint32_t{first}, std::uint32_t{last}));
    const auto between = static_cast<char32_t>(first + random() % (last - first + 1));
    for (const char32_t character : std::u32string{first - 1, first, between, last, last + 1, some_character()}) {
      if (character > 0x10FFFF || (character >= 0xD800 && character < 0xE000)) continue;
      for (const bool ascii : {false, true}) {
        const std::string text = nlohmann::json(to_utf8({&character, 1})).dump(-1, ' ', ascii);
        if (text == R"("§")" || text == R"("«")" || text == R"("»")") continue;
        ASSERT_EQ(language.has(text), first <= character && character <= last) << text;
      }
    }
  }
}

TEST(SchemaTest, BoundsAgreeWithArithmetic) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto some_number = [&] {
    return (static_cast<int>(random() % 2401) - 1200) / std::pow(10.0, static_cast<double>(random() % 4));
  };
  for (int round = 0; round < 200; ++round) {
    const auto [low, high] = std::minmax({some_number(), some_number()});
    const bool open = round % 2 == 0;
    const int divisor = round % 3 == 0 ? 1 + round % 7 : 0;
    nlohmann::json schema{{open ? "exclusiveMinimum" : "minimum", low}, {open ? "exclusiveMaximum" : "maximum", high}};
    if (divisor > 0) schema["multipleOf"] = divisor;
    Language language(schema.dump());
    for (int trial = 0; trial < 60; ++trial) {
      const double near = trial % 3 == 0 ? low : trial % 3 == 1 ? high : some_number();
      const std::string text = fmt::format("{:.{}f}", near + (trial < 30 ? 0 : some_number() / 1000), trial % 5);
      const double value = std::stod(text);
      if (value == 0 && text.starts_with('-')) continue;
      const bool is_multiple = divisor == 0 || (trial % 5 == 0 && std::fmod(value, divisor) == 0);
      const bool in_range = open ? low < value && value < high : low <= value && value <= high;
      ASSERT_EQ(language.has(text), in_range && is_multiple) << text << " in " << schema;
    }
  }
}

TEST(SchemaTest, DecimalMultiplesAgreeWithArithmetic) {
  for (const int first : {1, 10, 25, 250, 1500, 7000}) {  // all in thousandths
    for (const int second : {1, 40, 300}) {
      const Json divisors = Json::array({{{"multipleOf", first / 1000.0}}, {{"multipleOf", second / 1000.0}}});
      Language language(Json{{"allOf", divisors}, {"minimum", -3}}.dump());
      for (int value = -3100; value < 22000; value += value % 5 == 0 && value > 100 ? 50 : 1) {
        const std::string text = fmt::format("{}", value / 1000.0);
        const bool fits = value % first == 0 && value % second == 0 && value >= -3000;
        ASSERT_EQ(language.has(text), fits) << text << " in " << divisors;
      }
    }
  }
  expect_schema(R"({"multipleOf": 0.01})", {"19.99", "19.990", "20", "-0.5"}, {"19.995", "1e-3"});
  expect_schema(R"({"multipleOf": 0.05, "enum": [0.15, 0.16, 3]})", {"0.15", "3"}, {"0.16"});
  expect_schema(R"({"multipleOf": 2.5, "type": "integer"})", {"5"}, {"2", "2.5"});
}

TEST(SchemaTest, BoundsHoldAfterRounding) {
  expect_schema(R"({"exclusiveMaximum": 1})", {"0.9999999999999999"}, {"0.99999999999999999"});
  expect_schema(R"({"type": "integer", "maximum": 9223372036854775807})", {"9223372036854775807"},
                {"9223372036854775808"});
  expect_schema(R"({"exclusiveMinimum": 0, "maximum": 1.7976931348623157e308})", {"0.001", "5"}, {"0", "0.0", "-0"});
}

TEST(SchemaTest, Formats) {
  const auto expect_format = [](const char* name, Texts valid, Texts invalid) {
    for (Texts* texts : {&valid, &invalid}) {
      for (std::string& text : *texts) text = fmt::format("\"{}\"", text);
    }
    expect_schema(fmt::format(R"({{"format": "{}"}})", name), valid, invalid);
  };
  expect_format("date", {"2024-02-29", "2000-02-29"}, {"2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01"});
  expect_format("date-time", {"2024-01-02T03:04:05.6+07:00"}, {"2024-01-02T24:00:00Z", "2024-01-02T03:04:05"});
  expect_format("duration", {"P1Y2M3DT4H", "P2W"}, {"P", "PT", "P1Y2W"});
  expect_format("email", {"a.b+c@d-e.org"}, {"a..b@c.org", "a@-b.org", "a"});
  expect_format("hostname", {"a.b-c"}, {"a..b", std::string(64, 'a')});
  expect_format("ipv4", {"0.10.200.255"}, {"1.2.3.256", "01.2.3.4"});
  expect_format("ipv6", {"::", "1:2:3:4:5:6:7:8", "fe80::1.2.3.4"}, {"1::2::3", "1:2:3:4:5:6:7"});
  expect_format("uri", {"https://u@a.org:1/b%20?c#d", "urn:a"}, {"/a", "a://b c"});
  expect_format("uri-reference", {"../a?b", "#c", "", "a/b:c"}, {"1:a", "a b"});
  expect_format("iri", {"http://münchen.de/é"}, {"/é"});
  expect_format("uri-template", {"/a/{b}{?c,d*}"}, {"/a/{b", "{}"});
  expect_format("json-pointer", {"", "/a~1b/0"}, {"a", "/~2"});
  expect_format("relative-json-pointer", {"0#", "12/a"}, {"/a", "01"});
  expect_format("regex", {R"(^(?:[a-z\\d_.-]{2,16}|\\.)+?$)", "(a(b|[^1-9]))*"},
                {"(a", "a)", "[a", "*a", "a**", "[z-a]", "a{3,2}"});
  expect_format("uuid4", {"123e4567-e89b-42d3-a456-426614174000"},
                {"123e4567-e89b-12d3-a456-426614174000", "123e4567-e89b-42d3-c456-426614174000"});
  expect_format("uuid", {"123e4567-e89b-12d3-a456-426614174000"}, {"123e4567e89b12d3a456426614174000"});
}

TEST(SchemaTest, ZodGivesAPatternBesideEachFormat) {
  const auto expect_both = [](const char* format, const char* pattern, const char* valid, const char* invalid) {
    expect_schema(nlohmann::json{{"format", format}, {"pattern", pattern}}.dump(), {valid}, {invalid});
  };
  expect_both("email", R"(^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$)",
              R"("a@b.cd")", R"("a@b.c")");
  expect_both("duration",
              R"(^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$)",
              R"("PT1H")", R"("PT")");
  expect_both("hostname",
              R"(^(?=.{1,253}\.?$)[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?)"
              R"((?:\.[a-zA-Z0-9](?:[-0-9a-zA-Z]{0,61}[0-9a-zA-Z])?)*\.?$)",
              R"("a.b")", R"("a.-")");
}

TEST(SchemaTest, ReferencesAndAlternatives) {
  expect_schema(R"({"$ref": "#/$defs/a~1b%25", "$defs": {"a/b%": {"type": "array", "items": {"$ref": "#"}}}})",
                {"[[],[[]]]"}, {"[[1]]"});
  expect_schema(
      R"({"anyOf": [{"minimum": 5}, {"maximum": 1}], "allOf": [{"maximum": 6}], "type": "integer", "nullable": true})",
      {"1", "6", "null"}, {"3", "7", "5.5"});
  expect_schema(R"({"oneOf": [{"properties": {"k": {"const": 1}}}, {"properties": {"k": {"const": 2}}}],
                    "type": "object", "required": ["k"]})",
                {R"({"k":2})"}, {R"({"k":3})"});
}

std::string doubling(const char* pair) {
  nlohmann::json schema{{"$ref", "#/$defs/0"}};
  for (int level = 0; level < 40; ++level) {
    schema["$defs"][std::to_string(level)] =
        nlohmann::json::parse(replace_all(pair, "NEXT", fmt::format(R"({{"$ref": "#/$defs/{}"}})", level + 1)));
  }
  schema["$defs"]["40"] = {{"type", "null"}};
  return schema.dump();
}

TEST(SchemaTest, ReferencesThatDoubleAreCompiledOnce) {
  expect_schema(doubling(R"({"anyOf": [NEXT, NEXT]})"), {"null"}, {"1"});
  expect_schema(doubling(R"({"allOf": [NEXT, NEXT]})"), {"null"}, {"1"});
  const Request huge = schema_request(doubling(R"({"type": "array", "prefixItems": [NEXT, NEXT], "minItems": 2})"));
  EXPECT_EQ(grammar::Demands{compile_reply(huge, demo_lexicon())}.least_tokens(), grammar::kFarthest);
}

TEST(SchemaTest, RefusesByNameAndPath) {
  nlohmann::json many;
  for (int i = 0; i < 40; ++i) many["allOf"].push_back({{"anyOf", {{{"minLength", i}}, {{"maxLength", 100 + i}}}}});
  const std::vector<std::pair<std::string, std::string>> cases{
      {"[", "schema is not valid JSON"},
      {"5", "schema is 5"},
      {R"({"type": "whole-number"})", "schema.type is \"whole-number\"; fresco supports array, boolean"},
      {R"({"properties": {"a": {"contains": {}}}})", "schema.properties.a.contains is a keyword that fresco cannot"},
      {R"({"items": {"unevaluatedProperties": false}})", "schema.items.unevaluatedProperties is a keyword"},
      {R"({"format": "idn-email"})", "schema.format is a format that fresco cannot"},
      {R"({"multipleOf": 0})", "schema.multipleOf is 0"},
      {R"({"multipleOf": 1.23456})", "schema.multipleOf is 1.23456"},
      {R"({"multipleOf": 9999, "allOf": [{"multipleOf": 9998}]})", "common multiple is past 10000"},
      {R"({"patternProperties": {"(": {}}})", "schema.patternProperties.( has a ("},
      {R"({"anyOf": [{"pattern": "("}]})", "schema.anyOf[0].pattern has a ("},
      {R"({"anyOf": []})", "schema.anyOf is a list of 0"},
      {R"({"$ref": "https://example.org/a"})", "schema.$ref is"},
      {R"({"$ref": "#/$defs/a"})", "schema.$ref points at nothing"},
      {R"({"$ref": "#"})", "refers to itself"},
      {R"({"anyOf": [{"$ref": "#"}]})", "refers to itself"},
      {"false", "schema allows no value"},
      {R"({"type": "object", "required": ["a"], "properties": {"a": {"type": "integer", "minimum": 1.2, "maximum": 1.8}}})",
       "schema.properties.a allows no value"},
      {R"({"type": "array", "minItems": 1, "items": {"$ref": "#"}})", "allows no value"},
      {R"({"description": ")" + std::string(1U << 20U, 'a') + "\"}", "more than 1048576 bytes"},
      {many.dump(), "steps to compile"},
  };
  for (const auto& [schema, message] : cases) EXPECT_THAT(refusal_of(schema), HasSubstr(message));
}

TEST(SchemaTest, CallsAreInTheModelsNotation) {
  Request request{.tools = {{.name = "free"},
                            {.name = "set",
                             .parameters = R"({"properties": {"b": {"type": "string"}, "a:": {}, "A": {}},
                                     "required": ["b"], "additionalProperties": false})",
                             .strict = true},
                            {.name = "none", .strict = true}},
                  .tool_choice = {.required = true}};
  expect_language(
      request, {"«call:set{A:[1],§a:§:null,b:§\"\\\n§}»", "«call:free{x y:{§§:1}}»\n«call:none{}»"},
      {"", "Hello", "«call:other{}»", "«call:set{}»", "«call:set{b:\"\"}»", "«call:none{a:1}»", "«call:free{a}»"});
  request.tool_choice.name = "none";
  expect_language(request, {"«call:none{}»"}, {"«call:free{}»", "«call:none{}»«call:none{}»"});
  request.tool_choice = {};
  request.constraint = {Constraint::Kind::regex, "é+"};
  // A call that is not forced is no part of the reply's rule. The guide reads it, and holds only its arguments.
  expect_language(request, {"éé"}, {"e", "«call:none{}»", "é«call:none{}»"});
  const auto compiled = grammar::compile_reply(request, demo_lexicon());
  EXPECT_TRUE(compiled->admits("none", "{}"));
  EXPECT_FALSE(compiled->admits("none", "{a:1}"));
}

}  // namespace
}  // namespace fresco::test
