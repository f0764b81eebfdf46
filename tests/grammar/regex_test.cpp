#include "grammar/regex.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <random>
#include <regex>

#include "base/text.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using grammar::Match;
using testing::HasSubstr;

grammar::Dfa compile(const std::string& regex, Match match = Match::whole) {
  grammar::Effort effort;
  effort.move_to("regex");
  return compile_regex(regex, match, effort);
}

std::string random_regex(std::mt19937& random, int depth, bool anchors = true) {
  const auto pick = [&](const std::vector<std::string>& options) { return options[random() % options.size()]; };
  const auto inner = [&] { return random_regex(random, depth - 1, anchors); };
  switch (depth == 0 ? 0 : random() % 7) {
    case 1:
    case 2:
      return inner() + inner();
    case 3:
      return "(?:" + inner() + "|" + inner() + ")";
    case 4:
      return "(" + pick({"a", "b", "."}) + inner() + ")" + pick({"*", "+", "?", "{2}", "{0,2}", "{1,}", "*?"});
    case 5:  // the standard library takes `^` in a lookahead for the lookahead's own start
      return pick({"(?=", "(?!"}) + random_regex(random, depth - 1, false) + ")";
    default:
      return pick({"a", "b", "1", ".", "[ab]", "[^a]", "[0-9b]", "\\d", "\\W", "\\-", "$", anchors ? "^" : "a"});
  }
}

TEST(RegexTest, AgreesWithTheStandardLibrary) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int matches = 0;
  for (int round = 0; round < 1500; ++round) {
    const std::string regex = random_regex(random, 4);
    const std::regex oracle(regex);
    const grammar::Dfa whole = compile(regex);
    const grammar::Dfa anywhere = compile(regex, Match::anywhere);
    for (int length = 0; length < 30; ++length) {
      std::string text(length / 5, 0);
      for (char& character : text) character = "ab1-"[random() % 4];
      ASSERT_EQ(whole.matches(to_code_points(text)), std::regex_match(text, oracle)) << regex << " on " << text;
      ASSERT_EQ(anywhere.matches(to_code_points(text)), std::regex_search(text, oracle)) << regex << " in " << text;
      matches += whole.matches(to_code_points(text)) ? 1 : 0;
    }
  }
  EXPECT_GT(matches, 1000);
}

TEST(RegexTest, ReadsCharactersAndNotBytes) {
  for (const char* regex : {"é.", R"(\xe9\uD83D\uDE00)", R"(\u00E9\u{1F600})", "[à-ü][^a]", "(?<name>é)\\S"}) {
    EXPECT_TRUE(compile(regex).matches(U"é😀")) << regex;
  }
  EXPECT_TRUE(compile(R"(a{b}[\]-][a-]\cJ)").matches(U"a{b}]-\n"));
  EXPECT_TRUE(compile(R"(\uD800)").states.empty());
}

TEST(RegexTest, ReadsPydanticsDecimals) {
  const grammar::Dfa decimal = compile(R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)", Match::anywhere);
  EXPECT_TRUE(decimal.matches(U"-1.5"));
  EXPECT_FALSE(decimal.matches(U"-."));
}

TEST(RegexTest, RefusesByNameAndPlace) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"é(b", "regex has a ( that is never closed, near character 3"},
      {"a)", "closes nothing"},
      {"[a", "ends inside"},
      {"[b-a]", "not in order"},
      {"[[:alpha:]]", "POSIX"},
      {"a{3,2}", "backwards"},
      {"a{,2}", "no minimum"},
      {"a**", "nothing to repeat"},
      {"(a)\\1", "has \\1"},
      {"\\p{L}", "has \\p"},
      {"\\x1", "too few"},
      {"\\u{110000}", "no character"},
      {"(?<=a)b", "lookbehind"},
      {"(?i)a", "flags"},
      {std::string(100'000, '('), "deeper than 64"},
      {"((a{1000}){1000}){1000}", "steps to compile"},
      {"(){99999999999}", "steps to compile"},
      {".*a.{40}", "steps to compile"},
  };
  for (const auto& [regex, message] : cases) {
    EXPECT_THAT(error_of(ErrorKind::invalid, [&] { compile(regex); }), HasSubstr(message)) << regex.substr(0, 40);
  }
}

RC_GTEST_PROP(RegexTest, AnyTextCompilesOrIsRefused, ()) {
  const auto regex = *rc::gen::container<std::string>(rc::gen::elementOf(std::string("ab1()[]{}|*+?^$\\-,:=!<>ux.")));
  const std::string outcome = error_of(ErrorKind::invalid, [&] { compile(regex, Match::anywhere); });
  RC_ASSERT(outcome == "no error" || outcome.starts_with("regex "));
}

}  // namespace
}  // namespace fresco::test
