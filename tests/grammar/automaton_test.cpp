// However many alternatives are open at once, none is lost.
#include "grammar/automaton.h"

#include <fmt/format.h>

#include <random>
#include <set>

#include "grammar/expectations.h"

namespace fresco::test {
namespace {

using namespace grammar;

constexpr int kMany = 5000;
constexpr const char* kLongest = "the longest of them all";

/// The long one is the farthest from an end.
Texts many_names() {
  Texts names;
  for (int index = 1; index < kMany; ++index) names.push_back(fmt::format("n{}", index));
  names.emplace_back(kLongest);
  return names;
}

/// Expects the schema to have the `pattern` with the first, a middle and the longest name in it.
void expect_names(const nlohmann::json& schema, fmt::format_string<const char*&> pattern) {
  Language language(schema.dump());
  for (const char* name : {"n1", "n2500", kLongest}) EXPECT_TRUE(language.has(fmt::format(pattern, name))) << name;
  const char* unknown = "n0";
  const std::string text = fmt::format(pattern, unknown);
  EXPECT_FALSE(language.has(text));
  for (std::size_t length = 0; length <= text.find(unknown); ++length) {
    EXPECT_TRUE(language.completion_of(text.substr(0, length))) << text.substr(0, length);
  }
}

TEST(AutomatonTest, KeepsEveryValueOfALargeEnum) {
  const Texts names = many_names();
  Language language(Json{{"enum", names}}.dump());
  for (const std::string& name : names) ASSERT_TRUE(language.has(Json(name).dump())) << name;
  expect_names({{"items", {{"enum", names}}}, {"uniqueItems", true}}, R"(["n7", "{}"])");
  expect_names({{"propertyNames", {{"enum", names}}}}, R"({{"{}": 1}})");
}

TEST(AutomatonTest, KeepsEveryProperty) {
  nlohmann::json schema{{"additionalProperties", false}, {"minProperties", 1}};
  for (const std::string& name : many_names()) schema["properties"][name] = {{"type", "null"}};
  expect_names(schema, R"({{"{}": null}})");
}

TEST(AutomatonTest, KeepsEveryAlternativeOfALargeOneOf) {
  nlohmann::json constants;
  nlohmann::json tagged;
  nlohmann::json tagged_without_type;
  for (const std::string& name : many_names()) {
    constants.push_back({{"const", name}});
    nlohmann::json alternative{{"properties", {{"k", {{"const", name}}}}}, {"required", {"k"}}};
    tagged_without_type.push_back(alternative);
    alternative["type"] = "object";
    tagged.push_back(alternative);
  }
  expect_names({{"oneOf", constants}}, R"("{}")");
  expect_names({{"oneOf", tagged}}, R"({{"k": "{}"}})");
  expect_names({{"oneOf", tagged_without_type}}, R"({{"k": "{}"}})");
}

TEST(AutomatonTest, KeepsEveryToolName) {
  Request request{.tool_choice = {.required = true}};
  for (const std::string& name : many_names())
    request.tools.push_back({.name = name.size() > 5 ? "the_longest" : name});
  expect_language(request, {"«call:n1{}»", "«call:n12{}»", "«call:the_longest{}»"}, {"«call:n0{}»", "«call:n{}»"});
}

TEST(AutomatonTest, ATrieHasTheTextsOfItsOptions) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto some_text = [&] {
    std::string text(1 + random() % 5, 'a');
    for (char& letter : text) letter = "the"[random() % 3];
    return text;
  };
  for (int round = 0; round < 20; ++round) {
    Rules rules(demo_lexicon());
    std::set<std::string> texts;
    std::vector<RuleId> options;
    for (int option = 0; option < 40; ++option) {
      const std::string head = some_text();
      const std::string tail = option % 2 == 0 ? "" : some_text().substr(0, 1);
      texts.insert(head + tail);
      options.push_back(rules.sequence({rules.literal(head), rules.literal(tail)}));
    }
    const RuleId root = rules.choice(options);
    ASSERT_TRUE(std::holds_alternative<Trie>(rules[root]));
    Automaton automaton(rules, root);
    for (int trial = 0; trial < 300; ++trial) {
      const std::string text = some_text();
      const Automaton::State state = automaton.next(Automaton::kStart, text);
      ASSERT_EQ(automaton.accepts(state), texts.contains(text)) << text;
      if (state == Automaton::kDead || automaton.accepts(state)) continue;
      const Automaton::State nearer = automaton.next(state, demo_lexicon().symbols(automaton.way_out(state)));
      ASSERT_LT(automaton.distance(nearer), automaton.distance(state)) << text;
    }
  }
}

// Each level is one of two arrays, and which shows only at its end: 2^60 ways to read the opening brackets.
TEST(AutomatonTest, AlternativesThatLookAlikeDoNotMultiply) {
  Language language(R"({"anyOf": [{"type": "null"},
      {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": 1}], "minItems": 2, "maxItems": 2},
      {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": "a longer end"}], "minItems": 2, "maxItems": 2}]})");
  std::string text = std::string(60, '[') + "null";
  for (int level = 0; level < 60; ++level) text += level % 3 == 0 ? ",1]" : R"(,"a longer end"])";
  EXPECT_TRUE(language.has(text));
  EXPECT_FALSE(language.has(text + ",1]"));
  EXPECT_TRUE(language.completion_of(text.substr(0, 100)));
}

TEST(AutomatonTest, ForgettingKeepsWhatTheReplyHasUsed) {
  const auto grammar = compile_reply(schema_request(R"({"dependentRequired": {"a": ["b"]}, "properties": {"a":
      {"anyOf": [{"uniqueItems": true, "items": {"type": "integer"}}, {"items": {"const": 12}, "maxItems": 2}]}}})"),
                                     demo_lexicon());
  Automaton automaton(grammar->rules, grammar->reply);
  const std::string text = R"({"a":[12,3,1],"b":0})";
  for (std::size_t cut = 1; cut <= text.find('1', 8); ++cut) {
    const Automaton::State before = automaton.next(Automaton::kStart, text.substr(0, cut));
    const int distance = automaton.distance(before);
    const Automaton::State kept = automaton.forget_all_but(before);
    EXPECT_EQ(automaton.distance(kept), distance);
    const Automaton::State last_item = automaton.next(kept, text.substr(cut, text.find(']') - cut));
    EXPECT_TRUE(automaton.accepts(automaton.next(automaton.next(last_item, R"(],"b":0})"), kEnd)));
    EXPECT_EQ(automaton.next(last_item, "2]"), Automaton::kDead);
    EXPECT_EQ(automaton.next(last_item, "]}"), Automaton::kDead);
  }
}

}  // namespace
}  // namespace fresco::test
