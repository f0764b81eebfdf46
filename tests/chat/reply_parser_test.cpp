#include "chat/reply_parser.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using nlohmann::json;
using Parts = std::pair<std::string, std::string>;  // thought, answer

/// `ends_block` says after which tokens the events are taken.
Reply parse(const Tokenizer& tokenizer, const Tokens& tokens, const ReplyOptions& options, FinishReason reason,
            const std::function<bool(std::size_t)>& ends_block) {
  Reply reply;
  ReplyParser parser(tokenizer, options);
  const auto fold = [&] {
    for (const Event& event : parser.take_events()) reply.add(event);
    EXPECT_TRUE(is_utf8(reply.text) && is_utf8(reply.reasoning));
  };
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    parser.push(tokens[i], TokenOdds{{tokens[i], tokenizer.piece(tokens[i]).bytes}});
    if (ends_block(i)) fold();
  }
  reply.finished.reason = parser.finish(reason);
  fold();
  return reply;
}

Reply parse(std::string_view output, const ReplyOptions& options = {}, FinishReason reason = FinishReason::stop) {
  return parse(demo_tokenizer(), demo_tokenizer().encode_with_markers(output), options, reason,
               [](std::size_t /*token*/) { return true; });
}

ToolNames tools_named(const std::vector<std::string>& names) {
  std::vector<Tool> tools;
  tools.reserve(names.size());
  for (const std::string& name : names) tools.push_back({.name = name, .allowed = name != "forbidden"});
  return ToolNames(tools);
}

/// `«`, `»` and `§` stand for the markers that open a call, close one, and delimit its strings.
std::string with_markers(std::string_view text) {
  return replace_all(replace_all(replace_all(text, "«", "<|tool_call>"), "»", "<tool_call|>"), "§", "<|\"|>");
}

Parts parts(const Reply& reply) { return {reply.reasoning, reply.text}; }

TEST(ReplyParserTest, SplitsThoughtFromAnswer) {
  EXPECT_EQ(parts(parse("<|channel>thought\nHm.\n\nSo.\n<channel|>Yes.\n<pad>")), Parts("Hm.\n\nSo.", "Yes.\n"));
  EXPECT_EQ(parts(parse("<|channel>thought\n<channel|><channel|>Yes.")), Parts("", "Yes."));
  EXPECT_EQ(parts(parse("thought\n<channel|>Yes.")), Parts("", "Yes."));
  EXPECT_EQ(parts(parse("thought\n")), Parts("", "thought\n"));
  EXPECT_EQ(parts(parse("<|channel>thoughtful<channel|>a thought\n")), Parts("thoughtful", "a thought\n"));
  EXPECT_EQ(parts(parse("Hm.<channel|>Yes.", {.starts_in_thought = true})), Parts("Hm.", "Yes."));
}

TEST(ReplyParserTest, AThoughtThatTheModelNeverClosedIsTheAnswerToo) {
  EXPECT_EQ(parts(parse("<|channel>thought\nFour.")), Parts("Four.", "Four."));
  EXPECT_EQ(parts(parse("t", {.starts_in_thought = true})), Parts("t", "t")) << "though it might have become the name";
  EXPECT_EQ(parts(parse("<|channel>thought\nFour.", {}, FinishReason::length)), Parts("Four.", ""));
  EXPECT_EQ(parts(parse("<|channel>thought\nFour.<channel|>")), Parts("Four.", ""));
  EXPECT_EQ(parts(parse("4<|channel>thought\nFour.")), Parts("Four.", "4"));
  EXPECT_EQ(parts(parse("<|channel>thought", {}, FinishReason::length)), Parts("", ""));
}

TEST(ReplyParserTest, AThoughtCanStayInTheText) {
  const std::string output = "<|channel>thought\nHm.\n<channel|>Yes.";
  EXPECT_EQ(parts(parse(output, {.inline_thought = true})), Parts("", output));
  EXPECT_EQ(parse("<|channel>thought\n<channel|>Yes.", {.inline_thought = true}).text, "Yes.");
}

TEST(ReplyParserTest, ACharacterThatIsCutIsReplaced) {
  Tokens tokens = demo_tokenizer().encode("a🦙");
  ASSERT_EQ(tokens.size(), 5);
  EXPECT_EQ(parse("a🦙").text, "a🦙");
  tokens.resize(3);
  EXPECT_EQ(parse(demo_tokenizer(), tokens, {}, FinishReason::length, [](std::size_t) { return true; }).text,
            "a\uFFFD\uFFFD");
}

TEST(ReplyParserTest, CallsNeedToolsAndLeakNoMarker) {
  const std::string output = R"(<|tool_call>call:f{a:<|"|>x<|"|>}<tool_call|>)";
  EXPECT_THAT(parse(output, {.tools = tools_named({"f"})}).calls, testing::ElementsAre(ToolCall{"f", R"({"a":"x"})"}));
  EXPECT_EQ(parse(output).text, "call:f{a:x}");
  EXPECT_EQ(parse(with_markers("«call:f{a:§x,b:1}»"), {.tools = tools_named({"f"})}).text, "call:f{a:x,b:1}");
  EXPECT_EQ(parse("<|tool_call>call:f{}<|tool_call>call:f{}", {.tools = tools_named({"f"})}).calls.size(), 2);
}

TEST(ReplyParserTest, ANameIsNeverChangedIntoAnother) {
  const ReplyOptions options{.tools = tools_named({"read", "fs.list", "list", "forbidden"})};
  const auto name_of = [&](const std::string& head) {
    const Reply reply = parse(with_markers("«" + head + "{}»"), options);
    return reply.calls.empty() ? "text" : reply.calls.front().name;
  };
  for (const char* head : {"call:read", ":read", "read", " call: read ", "call:api:v1:read", "call:tools.read"}) {
    EXPECT_EQ(name_of(head), "read") << head;
  }
  for (const std::string name : {"reed", "Read", "un_read", "read_all", "fs.list", "api.fs.list"}) {
    EXPECT_EQ(name_of("call:" + name), name);
  }
  for (const char* head : {"reed", "call:", "call:two words", "call:forbidden", "call:api:forbidden"}) {
    EXPECT_EQ(name_of(head), "text") << head;
  }
}

TEST(ReplyParserTest, AnUnreadableCallDoesNotSwallowTheNext) {
  for (const std::string broken : {"«call:f{a:§x,b:1}»", "«call:f{a:[x,y§]}» So ", "«call:f{a:§x", "«junk§"}) {
    const Reply reply = parse(with_markers(broken + "«call:f{a:§y§}»«call:f{}»"), {.tools = tools_named({"f"})});
    EXPECT_THAT(reply.calls, testing::ElementsAre(ToolCall{"f", R"({"a":"y"})"}, ToolCall{"f", "{}"})) << broken;
    EXPECT_NE(reply.text, "") << broken;
  }
}

TEST(ReplyParserTest, CallsThatAStringQuotesAreNeverMade) {
  const std::string start = with_markers("«call:f{a:§«call:g{}»«call:g{}»");
  const ReplyOptions options{.tools = tools_named({"f", "g"})};
  EXPECT_THAT(parse(start + with_markers("§}»"), options).calls,
              testing::ElementsAre(testing::Field(&ToolCall::name, "f")));
  EXPECT_THAT(parse(start, options, FinishReason::length).calls, testing::IsEmpty());
}

TEST(ReplyParserTest, OddsCoverTheAnswerAlone) {
  const Reply reply = parse("<|channel>thought\nHm.<channel|>th é 1 2<|tool_call>call:f{}<tool_call|> 3 4 5",
                            {.tools = tools_named({"f"}), .stops = {"4 5"}});
  std::string covered;
  for (const TokenOdds& odds : reply.odds) covered += odds.chosen.bytes;
  EXPECT_EQ(reply.text, "th é 1 2 3 ");
  EXPECT_EQ(covered, reply.text);
}

RC_GTEST_PROP(ReplyParserTest, TheAnswerEndsWhereAStopStringFirstEnds, ()) {
  const auto digits = rc::gen::container<std::string>(rc::gen::element('1', '2'));
  const std::string output = *digits;
  const std::string stop = *rc::gen::resize(6, rc::gen::nonEmpty(digits));
  RC_ASSERT(parse(output, {.stops = {stop}}).text == output.substr(0, output.find(stop)));
}

RC_GTEST_PROP(ReplyParserTest, NoMarkerGetsIntoThoughtOrAnswer, (bool starts_in_thought)) {
  const auto piece = rc::gen::element<std::string>("<|channel>", "<channel|>", "thought", "\n", "a", "🦙", "<pad>",
                                                   "<|tool_call>", "<tool_call|>", "<|\"|>", "call:f{", "a:", "}");
  std::string output;
  for (const std::string& part : *rc::gen::container<std::vector<std::string>>(piece)) output += part;
  const Reply reply = parse(output, {.starts_in_thought = starts_in_thought, .tools = tools_named({"f"})});
  RC_ASSERT((reply.reasoning + reply.text).find('<') == std::string::npos);
}

ReplyOptions options_of(const json& request) {
  ReplyOptions options{.starts_in_thought = request.value("starts_in_thought", false),
                       .parallel_calls = request.value("parallel_tool_calls", true),
                       .stops = request.value("stop", std::vector<std::string>())};
  std::vector<std::string> names;
  for (const json& tool : request.value("tools", json::array())) names.push_back(tool["function"]["name"]);
  options.tools = tools_named(names);
  return options;
}

json expectation_of(const Reply& reply) {
  json calls = json::array();
  for (const ToolCall& call : reply.calls)
    calls.push_back({{"name", call.name}, {"arguments", json::parse(call.arguments)}});
  const FinishReason reason = reply.finished.reason;
  return {{"content", trim(reply.text)},
          {"reasoning", trim(reply.reasoning)},
          {"tool_calls", calls},
          {"finish_reason", reason == FinishReason::stop     ? "stop"
                            : reason == FinishReason::length ? "length"
                                                             : "tool_calls"}};
}

TEST_F(WithTestData, RepliesMatchTheRecordedCasesHoweverTheyAreCut) {
  const json samples = json::parse(read_file("tests/cases/model_outputs.json"));
  ASSERT_EQ(samples.size(), 36);
  for (const json& sample : samples) {
    Tokens tokens = real_tokenizer().encode_with_markers(sample["output"].get<std::string>());
    tokens.erase(std::ranges::find_first_of(tokens, Tokens{1, 106, 50}), tokens.end());
    const auto check = [&](const std::function<bool(std::size_t)>& ends_block) {
      const Reply reply = parse(real_tokenizer(), tokens, options_of(sample.value("request", json::object())),
                                sample["ended"] == "eos" ? FinishReason::stop : FinishReason::length, ends_block);
      EXPECT_EQ(expectation_of(reply).dump(), sample["expect"].dump()) << sample["id"];
    };
    check([](std::size_t /*token*/) { return true; });
    for (std::size_t cut = 0; cut <= tokens.size(); ++cut) check([&](std::size_t token) { return token == cut; });
  }
}

}  // namespace
}  // namespace fresco::test
