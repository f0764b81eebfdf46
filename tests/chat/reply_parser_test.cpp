#include "chat/reply_parser.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using Parts = std::pair<std::string, std::string>;  // thought, answer

struct Feed {
  std::size_t block = 256;
  FinishReason reason = FinishReason::stop;
  bool starts_in_thought = false;
};

Parts parse(const Tokenizer& tokenizer, std::span<const Token> tokens, const Feed& feed) {
  Parts parts;
  const auto fold = [&](const std::vector<Event>& events) {
    for (const Event& event : events) {
      const auto* thought = std::get_if<Reasoning>(&event);
      const std::string& text = thought != nullptr ? thought->text : std::get<Text>(event).text;
      EXPECT_TRUE(is_utf8(text) && !text.empty());
      (thought != nullptr ? parts.first : parts.second) += text;
    }
  };
  ReplyParser parser(tokenizer, feed.starts_in_thought);
  for (std::size_t first = 0; first < tokens.size(); first += feed.block) {
    fold(parser.push(tokens.subspan(first, std::min(feed.block, tokens.size() - first))));
  }
  fold(parser.finish(feed.reason));
  return parts;
}

Parts parse(std::string_view output, const Feed& feed = {}) {
  return parse(demo_tokenizer(), demo_tokenizer().encode_with_markers(output), feed);
}

TEST(ReplyParserTest, SplitsThoughtFromAnswer) {
  EXPECT_EQ(parse("<|channel>thought\nHm.<channel|>Yes.<pad>"), Parts("Hm.", "Yes."));
  EXPECT_EQ(parse("<|channel>thought\n<channel|><channel|>Yes."), Parts("", "Yes."));
  EXPECT_EQ(parse("thought\n<channel|>Yes."), Parts("", "Yes."));
  EXPECT_EQ(parse("thought\n"), Parts("", "thought\n"));
  EXPECT_EQ(parse("<|channel>thoughtful<channel|>a thought\n"), Parts("thoughtful", "a thought\n"));
  EXPECT_EQ(parse("Hm.<channel|>Yes.", {.starts_in_thought = true}), Parts("Hm.", "Yes."));
}

TEST(ReplyParserTest, AThoughtThatTheModelNeverClosedIsTheAnswerToo) {
  EXPECT_EQ(parse("<|channel>thought\nFour."), Parts("Four.", "Four."));
  EXPECT_EQ(parse("<|channel>thought\nFour.", {.reason = FinishReason::length}), Parts("Four.", ""));
  EXPECT_EQ(parse("<|channel>thought\nFour.<channel|>"), Parts("Four.", ""));
  EXPECT_EQ(parse("4<|channel>thought\nFour."), Parts("Four.", "4"));
  EXPECT_EQ(parse("<|channel>thought", {.reason = FinishReason::length}), Parts("", ""));
}

TEST(ReplyParserTest, ACharacterMaySpanBlocks) {
  Tokens tokens = demo_tokenizer().encode("a🦙");
  ASSERT_EQ(tokens.size(), 5);
  EXPECT_EQ(parse(demo_tokenizer(), tokens, {.block = 3}).second, "a🦙");
  tokens.resize(3);
  EXPECT_EQ(parse(demo_tokenizer(), tokens, {.reason = FinishReason::length}).second, "a\uFFFD\uFFFD");
}

RC_GTEST_PROP(ReplyParserTest, BlocksMakeNoDifference, (bool starts_in_thought)) {
  const auto piece =
      rc::gen::element<std::string>("<|channel>", "<channel|>", "thought", "\n", "a", "🦙", "<pad>");
  std::string output;
  for (const std::string& part : *rc::gen::container<std::vector<std::string>>(piece)) output += part;
  const auto block = *rc::gen::inRange<std::size_t>(1, 9);
  RC_ASSERT(parse(output, {.block = block, .starts_in_thought = starts_in_thought}) ==
            parse(output, {.block = 10000, .starts_in_thought = starts_in_thought}));
}

TEST_F(WithTestData, RepliesMatchTheRecordedCases) {
  int checked = 0;
  for (const nlohmann::json& sample : nlohmann::json::parse(read_file(data("cases/model_outputs.json")))) {
    const nlohmann::json request = sample.value("request", nlohmann::json::object());
    if (sample["tag"] != "core" || request.contains("stop")) continue;
    const std::string output = sample["output"];
    const Tokens tokens = real_tokenizer().encode_with_markers(output.substr(0, output.find("<turn|>")));
    for (std::size_t block = 1; block <= tokens.size(); ++block) {
      const auto [thought, answer] =
          parse(real_tokenizer(), tokens,
                {block, sample["ended"] == "eos" ? FinishReason::stop : FinishReason::length,
                 request.value("starts_in_thought", false)});
      EXPECT_EQ(trim(thought), sample["expect"]["reasoning"].get<std::string>()) << sample["id"];
      EXPECT_EQ(trim(answer), sample["expect"]["content"].get<std::string>()) << sample["id"];
    }
    ++checked;
  }
  EXPECT_EQ(checked, 11);
}

}  // namespace
}  // namespace fresco::test
