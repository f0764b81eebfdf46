#include <fmt/format.h>

#include <random>
#include <set>

#include "grammar/expectations.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

std::string set_of(const std::string& items, int least = 0) {
  return fmt::format(R"({{"type": "array", "uniqueItems": true, "items": {}, "minItems": {}}})", items, least);
}

TEST(UniqueItemsTest, StringsComeInAnyOrderAndOnce) {
  expect_schema(set_of(R"({"type": "string"})"), {"[]", R"(["b", "ab" ,"a","","é","\n","\u001f"])"},
                {R"(["a","b", "a"])", R"(["",""])", R"(["a","\u0061"])", R"(["\n","\u000a"])", R"(["/","\/"])", "[1]"});
}

TEST(UniqueItemsTest, NumbersAreComparedByValue) {
  expect_schema(set_of(R"({"type": "integer"})"), {"[10,1,-1,100,0]", "[9007199254740992,9007199254740993]"},
                {"[1,2,1]", "[1 ,1 ]", "[0,-0]"});
  expect_schema(set_of(R"({"type": "number"})"), {"[1.0,2.50,2.05,10]"},
                {"[1,1.0]", "[1.00,1]", "[2.50,2.5]", "[-0.0,0]", "[10,1e1]", "[0.1,0.10000000000000001]"});
  expect_schema(set_of(R"({"anyOf": [{"enum": [1e-7, true, "1"]}, {"type": ["number", "null"]}]})"),
                {R"([1e-07,true,1,"1",null])"}, {"[1e-07,0.0000001]", "[0.00000010,1e-07]", "[null,null]"});
}

TEST(UniqueItemsTest, NothingIsBegunThatCouldOnlyRepeat) {
  Language language(set_of(R"({"enum": ["red", "rose"]})"));
  EXPECT_EQ(language.completion_of(R"(["red","r)"), R"(["red","rose"])");
  EXPECT_EQ(language.completion_of(R"(["red","re)"), std::nullopt);
  EXPECT_EQ(language.completion_of(R"(["red","rose",)"), std::nullopt);
  EXPECT_THAT(refusal_of(set_of(R"({"type": "boolean"})", 3)), HasSubstr("allows no value"));
}

TEST(UniqueItemsTest, EachArrayRemembersItsOwn) {
  expect_schema(fmt::format(R"({{"items": {}}})", set_of(R"({"type": "integer"})")), {"[[1,2],[2,1]]"},
                {"[[1],[2,2]]"});
  expect_schema(fmt::format(R"({{"anyOf": [{}, {{"maxItems": 2}}]}})", set_of(R"({"type": "integer"})")),
                {"[1,1]", "[1,2,3]"}, {"[1,1,2]"});
}

TEST(UniqueItemsTest, WorksInCalls) {
  const std::string parameters = fmt::format(R"({{"properties": {{"a": {}}}}})", set_of(R"({"type": "string"})"));
  const Request request{.tools = {{.name = "f", .parameters = parameters, .strict = true}},
                        .tool_choice = {.required = true}};
  expect_language(request, {"«call:f{a:[§x§,§y§]}»"}, {"«call:f{a:[§x§,§x§]}»"});
}

TEST(UniqueItemsTest, EveryStartHasAWayOutWithEnoughDifferentItems) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const Texts pieces{"\"a\"", "\"b\"", "\"ab\"", "\"é\"", "\"", "a", "b", "0", "1", "2", ".", ",", ",", " "};
  for (const auto& [items, supply] : std::vector<std::pair<std::string, int>>{
           {R"({"type": "string"})", 12},
           {R"({"type": "string", "pattern": "^[abé]{1,2}$"})", 12},
           {R"({"type": "integer", "minimum": 0, "maximum": 11})", 12},
           {R"({"type": "number", "minimum": 0, "maximum": 2, "multipleOf": 0.5})", 5},
           {R"({"enum": ["a", "ab", "a much longer one", 1, 12]})", 5}}) {
    for (const int least : {0, 2, supply}) {
      Language language(set_of(items, least));
      std::string start = "[";
      for (int step = 0; step < 600; ++step) {
        const std::string longer = (step % 150 == 0 ? "[" : start) + pieces[random() % pieces.size()];
        const std::optional<std::string> reply = language.completion_of(longer);
        if (!reply) continue;
        start = longer;
        const Json array = Json::parse(*reply);
        ASSERT_GE(array.size(), least) << *reply;
        ASSERT_EQ(std::set<Json>(array.begin(), array.end()).size(), array.size()) << *reply;
      }
      EXPECT_GT(start.size(), 1);
    }
  }
}

TEST(UniqueItemsTest, RefusesWhatItCannotCompare) {
  EXPECT_THAT(refusal_of(set_of(R"({"type": "object"})")), HasSubstr("schema.uniqueItems cannot be enforced on items"));
  EXPECT_THAT(refusal_of(R"({"uniqueItems": true, "prefixItems": [{"type": "null"}]})"), HasSubstr("on a tuple"));
  expect_schema(R"({"uniqueItems": true, "maxItems": 1})", {"[{}]"}, {"[1,2]"});
}

}  // namespace
}  // namespace fresco::test
