#include "grammar/guide.h"

#include <nlohmann/json.hpp>
#include <random>

#include "chat/call_parser.h"
#include "support/files.h"
#include "support/grammars.h"
#include "tokenizer/decoder.h"

namespace fresco::test {
namespace {

using namespace grammar;

constexpr const char* kPerson =
    R"({"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
                                    "required": ["name", "age"], "additionalProperties": false})";

Demands demands_of(const Request& request) { return {compile_reply(request, demo_lexicon())}; }

Tokens canvas_of(const std::string& text, int rows = 64) {
  Tokens tokens = demo_tokenizer().encode_with_markers(text);
  tokens.resize(rows);
  return tokens;
}

/// A model that is sure of these tokens.
std::vector<RowOptions> sure_of(const Tokens& tokens) {
  std::vector<RowOptions> rows(tokens.size());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    rows[row].fill({0, 10});
    rows[row].front() = {tokens[row], 0};
  }
  return rows;
}

/// Up to the stop token or the padding.
std::string text_of(const Tokens& tokens) {
  const auto end =
      std::ranges::find_if(tokens, [](Token token) { return token == 0 || demo_lexicon().symbols(token) == kEnd; });
  return decode(demo_tokenizer(), {tokens.begin(), end});
}

std::string repaired(const Demands& demands, const std::string& text, int tokens_left = 1000) {
  return text_of(Guide(demo_lexicon(), demands).repair(sure_of(canvas_of(text)), tokens_left).tokens);
}

TEST(GuideTest, AValidArgmaxIsKeptEvenIfItBarelyFits) {
  const std::string text = "<|channel>thought\nHm.<channel|>{\"name\": \"Ada\", \"age\": 36}<turn|>";
  const Tokens canvas = canvas_of(text + "and noise");
  const auto length = static_cast<int>(demo_tokenizer().encode_with_markers(text).size());
  Guide guide(demo_lexicon(), demands_of(schema_request(kPerson)));
  EXPECT_EQ(guide.follow(canvas, length).value_or(Path{}).tokens, canvas);
  EXPECT_FALSE(guide.follow(canvas, length - 1));
  EXPECT_EQ(guide.repair(sure_of(canvas), 1000).tokens, canvas);
}

TEST(GuideTest, ProseAndFencesBecomeWhiteSpace) {
  const std::string text = repaired(demands_of(schema_request(kPerson)),
                                    "Here it is:\n```json\n{\"name\": \"Ada\", \"age\": 36}\n```<turn|>");
  EXPECT_EQ(nlohmann::json::parse(text), (nlohmann::json{{"name", "Ada"}, {"age", 36}}));
}

TEST(GuideTest, NoWhiteSpaceIsSpentAfterTheModelHasEnded) {
  const Demands demands = demands_of(schema_request(R"({"enum": [{"size": "small"}]})"));
  std::vector<RowOptions> rows = sure_of(canvas_of("No.<turn|>"));
  for (RowOptions& row : rows) row[1] = {canvas_of("\n").front(), 1};
  const Path path = Guide(demo_lexicon(), demands).repair(rows, 40);
  EXPECT_THAT(text_of(path.tokens), testing::EndsWith(R"("size":"small"})"));
  EXPECT_FALSE(path.hurried_from);
}

TEST(GuideTest, TheSearchLooksAhead) {
  Guide guide(demo_lexicon(), demands_of({.constraint = Constraint{Constraint::Kind::regex, "12|34"}}));
  std::vector<RowOptions> rows = sure_of(canvas_of("14<turn|>"));
  rows[0][1] = {canvas_of("3").front(), 1};
  EXPECT_EQ(text_of(guide.repair(rows, 10).tokens), "34");
}

TEST(GuideTest, AThoughtIsClosedForTheAnswerAndCutsItsBlock) {
  const Demands demands = demands_of({.constraint = Constraint{Constraint::Kind::regex, "\\d{3}"}});
  EXPECT_EQ(repaired(demands, "<|channel>123456789", 9), "<|channel>123<channel|>");
  EXPECT_EQ(repaired(demands, "<|channel>12<turn|>"), "<|channel>12<channel|>");
  EXPECT_THAT(repaired(demands, "<|channel>123456789", 5), testing::MatchesRegex("[0-9]{3}"))
      << "there is no room to think";
}

TEST(GuideTest, TheThoughtsBudgetSpansBlocks) {
  Guide guide(demo_lexicon(), {.thought_tokens = 6, .starts_in_thought = true});
  EXPECT_EQ(text_of(guide.follow(canvas_of("1234", 4), 100).value_or(Path{}).tokens), "1234");
  guide.commit();
  EXPECT_EQ(guide.follow(canvas_of("5678", 4), 96).value_or(Path{}).tokens, canvas_of("56<channel|>", 3));
}

TEST(GuideTest, OnlyCallsThatTheModelBeginsAreBound) {
  const Demands demands =
      demands_of({.tools = {{.name = "f"},
                            {.name = "g", .parameters = R"({"properties": {"n": {"const": 7}}})", .strict = true}}});
  for (const char* text :
       {"Any {text}.", "<|tool_call>call:f{what ever:<|\"|><|tool_call><|\"|>}<tool_call|> and on"}) {
    EXPECT_EQ(repaired(demands, text), text);
  }
  EXPECT_EQ(repaired(demands, "a<|tool_call>call:h{x}<tool_call|>b<|tool_call>call:g{n:8}<tool_call|>c"),
            "a<|tool_call>call:h{x}<tool_call|>b<|tool_call>call:g{n:7}<tool_call|>c");
  EXPECT_EQ(repaired(demands, "<|tool_call>call:x:g(n:8}<tool_call|>"), "<|tool_call>call:x:g{n:7}<tool_call|>");
}

TEST(GuideTest, BesideAFormatACallKeepsItsNameToo) {
  Request request = schema_request(kPerson);
  request.tools = {{.name = "g", .parameters = R"({"properties": {"n": {"const": 7}}})", .strict = true}};
  const Demands demands = demands_of(request);
  EXPECT_EQ(repaired(demands, "1<|tool_call>call:h{n:8}<tool_call|>2<|tool_call>call:g{n:8}<tool_call|>3"),
            " <|tool_call>call:h{n:8}<tool_call|> <|tool_call>call:g{n:7}<tool_call|>");
}

TEST(GuideTest, AForcedCallIsHeldToAnySchemaThatCompiles) {
  const auto forced = [](const char* schema) {
    const Demands demands = demands_of({.tools = {{.name = "f", .parameters = schema}}, .tool_choice = {.name = "f"}});
    return repaired(demands, "<|tool_call>call:f{n:8}<tool_call|><turn|>");
  };
  EXPECT_THAT(forced(R"({"properties": {"n": {"const": 7}}})"), testing::HasSubstr("{n:7}"));
  EXPECT_THAT(forced(R"({"properties": {"n": {"$ref": "other.json"}}})"), testing::HasSubstr("{n:8}"));
  EXPECT_THAT(forced(R"({"properties": {"n": {"pattern": ".*a.{40}"}}})"), testing::HasSubstr("{n:8}"));
}

TEST(GuideTest, APathSaysWhereTheBudgetChangedIt) {
  const Demands demands = demands_of({.constraint = Constraint{Constraint::Kind::regex, "\\d+"}});
  const auto hurried_from = [&](const std::string& text, int tokens_left) {
    return Guide(demo_lexicon(), demands).repair(sure_of(canvas_of(text)), tokens_left).hurried_from;
  };
  EXPECT_EQ(hurried_from("1234<turn|>", 5), std::nullopt);
  EXPECT_EQ(hurried_from("1234<turn|>", 4), 3);
  EXPECT_EQ(hurried_from("<|channel>123456789", 6), 3) << "the thought is closed";
  EXPECT_EQ(hurried_from("<|channel>123456789", 3), 0) << "there is no room to think";
}

/// What a model that writes noise ends up with, block by block.
Tokens reply_to_noise(const Demands& demands, int budget, std::mt19937& random) {
  Guide guide(demo_lexicon(), demands);
  Tokens reply;
  while (std::ssize(reply) < budget) {
    std::vector<RowOptions> rows(1 + random() % 40);
    for (RowOptions& row : rows) {
      for (int rank = 0; rank < kOptionsPerRow; ++rank)
        row[rank] = {static_cast<Token>(random() % 1024), 5.0F * static_cast<float>(rank)};
    }
    const Path path = guide.repair(rows, budget - static_cast<int>(reply.size()));
    guide.commit();
    for (const Token token : path.tokens) {
      if (demo_lexicon().symbols(token) == kEnd) return reply;
      reply.push_back(token);
    }
  }
  ADD_FAILURE() << "the reply does not end within " << budget << " tokens";
  return reply;
}

constexpr const char* kTree = R"({"type": "object", "required": ["a b", "when", "z"], "properties": {
    "a b": {"type": "string", "minLength": 30}, "when": {"type": "string", "format": "date", "maxLength": 10},
    "z": {"type": "array", "minItems": 1, "items": {"anyOf": [{"$ref": "#"}, {"type": "number", "exclusiveMinimum": 3}]}}}})";

TEST(GuideTest, NoiseBecomesValidJsonWithinAnyBudgetThatIsAccepted) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const Demands demands = demands_of(schema_request(kTree));
  for (int spare = 0; spare < 150; ++spare) {
    const std::string text = decode(demo_tokenizer(), reply_to_noise(demands, demands.least_tokens() + spare, random));
    if (text.starts_with("<|channel>")) continue;
    const auto value = nlohmann::json::parse(text);
    EXPECT_GE(value.at("a b").get<std::string>().size(), 30);
    EXPECT_TRUE(value.at("z").at(0).is_object() || value.at("z").at(0) > 3) << text;
  }
}

TEST(GuideTest, NoiseBecomesACallThatTheParserReads) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  const Demands demands =
      demands_of({.tools = {{.name = "f", .parameters = kTree, .strict = true}}, .tool_choice = {.name = "f"}});
  for (int spare = 0; spare < 150; ++spare) {
    std::string source;
    for (const Token token : reply_to_noise(demands, demands.least_tokens() + spare, random)) {
      source +=
          demo_lexicon().symbols(token) == kQuote ? std::string_view(&kDelimiter, 1) : demo_lexicon().symbols(token);
    }
    if (source.starts_with(kOpenThought)) continue;
    source.erase(source.find(kCloseCall));
    const std::string arguments = parse_arguments(source.substr(source.find('{')), true).value_or("{}");
    EXPECT_EQ(nlohmann::json::parse(arguments).value("when", "").size(), 10) << source;
  }
}

TEST(GuideTest, NoiseBesideAFormatAndToolsAlwaysHasAPath) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  Request request = schema_request(kPerson);
  request.tools = {{.name = "f", .parameters = kPerson, .strict = true}};
  const Demands demands = demands_of(request);
  const Tokens likely = canvas_of("<|tool_call><tool_call|><|channel><channel|><|\"|>call:f{ }1<turn|>", 14);
  for (int trial = 0; trial < 300; ++trial) {
    Guide guide(demo_lexicon(), demands);
    int left = demands.least_tokens() + trial % 30;
    for (bool ended = false; left > 0 && !ended; guide.commit()) {
      Tokens canvas(1 + random() % 8);
      for (Token& token : canvas) token = likely[random() % likely.size()];
      const Tokens path = guide.repair(sure_of(canvas), left).tokens;
      ended = std::ranges::any_of(path, [](Token token) { return demo_lexicon().symbols(token) == kEnd; });
      left -= static_cast<int>(path.size());
    }
    EXPECT_EQ(guide.tokens_needed(), 0);
  }
}

TEST(GuideTest, AnAutomatonCanForgetAndGoOn) {
  const Demands demands = demands_of(schema_request("{}"));
  Automaton automaton(demands.grammar->rules, demands.grammar->reply);
  const Automaton::State before = automaton.next(Automaton::kStart, R"([1, 2.5, "text", {"a": [tr)");
  const std::size_t size = automaton.size();
  const Automaton::State after = automaton.forget_all_but(before);
  EXPECT_LT(automaton.size(), size / 2);
  EXPECT_EQ(automaton.next(after, "ue]]"), Automaton::kDead);
  EXPECT_TRUE(automaton.accepts(automaton.next(automaton.next(after, "ue]}]"), kEnd)));
}

}  // namespace
}  // namespace fresco::test
