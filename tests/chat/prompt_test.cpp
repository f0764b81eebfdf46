#include "chat/prompt.h"

#include <nlohmann/json.hpp>

#include "support/files.h"
#include "tokenizer/decoder.h"

namespace fresco::test {
namespace {

Tokens render(const Request& request) { return render_prompt(demo_tokenizer(), request, 8192).tokens; }

Tokens markers_of(const Tokenizer& tokenizer, Tokens tokens) {
  std::erase_if(tokens, [&](Token token) { return tokenizer.piece(token).kind != Tokenizer::Piece::Kind::marker; });
  return tokens;
}

TEST(Prompt, TypedMarkersStayText) {
  const Tokenizer& tokenizer = demo_tokenizer();
  Tokens all(1024);
  std::iota(all.begin(), all.end(), 0);
  const std::string typed = decode(tokenizer, markers_of(tokenizer, all));
  const auto markers_with = [&](const std::string& text) {
    const std::string quoted = nlohmann::json(text).dump();
    const std::string object = "{" + quoted + ":" + quoted + "}";
    const std::string schema = R"({"type": "object", "required": [)" + quoted + R"(], "properties": {)" + quoted +
                               R"(: {"type": "string", "description": )" + quoted + R"(, "enum": [)" + quoted + "]}}}";
    const std::vector<Message> messages{{Role::system, text},
                                        {Role::user, std::vector<Part>{text, text}},
                                        {Role::assistant, text, text, {{text, object}, {text, text}}},
                                        {.role = Role::tool, .content = text, .tool_name = text},
                                        {.role = Role::tool, .content = JsonResult{object}}};
    return markers_of(tokenizer, render({.prompt = messages, .tools = {{text, text, schema}}}));
  };
  EXPECT_EQ(markers_with(typed), markers_with("plain"));
}

TEST(Prompt, AToolLoopIsOneTurnThatHoldsWhatTheModelWrote) {
  std::vector<Message> messages{{Role::user, "Tide?"},
                                {Role::assistant, "Checking.", "Ask.", {{"tide", R"({"b": 2.0, "A": ["x"]})", "1"}}}};
  std::string expected =
      "<bos><|turn>system\n<|think|>\n<turn|>\n<|turn>user\nTide?<turn|>\n<|turn>model\n<|channel>thought\nAsk.\n<"
      "channel|>"
      R"(Checking.<|tool_call>call:tide{A:[<|"|>x<|"|>],b:2.0}<tool_call|><|tool_response>)";
  const auto text = [&] { return decode(demo_tokenizer(), render({.prompt = messages})); };
  EXPECT_EQ(text(), expected);

  messages.push_back({.role = Role::tool, .content = "4 m", .call_id = "1"});
  expected += R"(response:tide{value:<|"|>4 m<|"|>}<tool_response|>)"
              "<|channel>thought\n";
  EXPECT_EQ(text(), expected);

  messages.push_back({Role::assistant, "", "Again.", {{"tide", R"({"cut)"}}});
  EXPECT_EQ(text(), expected + "Again.\n<channel|><|tool_call>call:tide{{\"cut}<tool_call|><|tool_response>");
}

std::string text_of(const Request& request) { return decode(demo_tokenizer(), render(request)); }

Message result(const char* text, const char* id, const char* tool = "") {
  return {.role = Role::tool, .content = text, .call_id = id, .tool_name = tool};
}

/// The values of the results, in the prompt's order.
std::string results_of(std::vector<Message> messages) {
  messages.insert(messages.begin(), {.role = Role::assistant, .calls = {{"f", "{}", "a"}, {"g", "{}", "b"}}});
  const std::string text = text_of({.prompt = messages});
  constexpr std::string_view kValue = "{value:<|\"|>";
  std::string values;
  for (std::size_t at = text.find(kValue); at != std::string::npos; at = text.find(kValue, at + 1)) {
    values += text[at + kValue.size()];
  }
  return values;
}

TEST(Prompt, EachResultStandsInThePlaceOfItsCall) {
  EXPECT_EQ(results_of({result("2", "b"), {Role::user, "Hurry."}, result("1", "a")}), "12");
  EXPECT_EQ(results_of({result("2", "b")}), "[2") << "a line stands in for the first";
  EXPECT_EQ(results_of({result("1", "a"), result("3", "a"), result("2", "b")}), "123");
  EXPECT_EQ(results_of({result("2", "", "g"), result("1", "")}), "12");
  const Message again{.role = Role::assistant, .calls = {{"f", "{}", "b"}, {"f", "{}", "a"}}};
  EXPECT_EQ(results_of({result("1", "a"), result("2", "b"), again, result("4", "a"), result("3", "b")}), "1234");
}

TEST(Prompt, ADeferredToolIsDeclaredWhereItIsLoaded) {
  std::vector<Message> messages{{.role = Role::assistant, .calls = {{"find", "{}", "a"}}}, result("Found.", "a")};
  const std::vector<Tool> tools{{.name = "find"}, {.name = "print", .deferred = true}};
  const std::string before = text_of({.prompt = messages, .tools = tools, .thinking = false});
  EXPECT_THAT(before, testing::Not(testing::HasSubstr("print")));
  messages.back().loaded_tools = {"print", "print"};
  EXPECT_EQ(text_of({.prompt = messages, .tools = tools, .thinking = false}),
            before + R"(<|tool>declaration:print{description:<|"|><|"|>}<tool|>)");
}

TEST(Prompt, AReplyIsContinuedWhereItBrokeOff) {
  const auto continued = [](const Message& last) {
    return text_of({.prompt = std::vector<Message>{{Role::user, "Go."}, last}, .continue_reply = true});
  };
  EXPECT_THAT(continued({Role::assistant, "One,\n"}), testing::EndsWith("<|turn>model\nOne,\n"));
  EXPECT_THAT(continued({Role::assistant, "One", "Hm."}), testing::EndsWith("thought\nHm.\n<channel|>One"));
  EXPECT_THAT(continued({Role::assistant, "", "Hm,"}), testing::EndsWith("<|channel>thought\nHm,"));
  for (const Message& last : {Message{Role::user, "More."}, Message{.role = Role::assistant, .calls = {{"f", "{}"}}}}) {
    EXPECT_THAT(error_of(ErrorKind::invalid, [&] { continued(last); }), testing::HasSubstr("cannot be continued"));
  }
}

TEST(Prompt, RawTextGetsOneBos) {
  const Tokenizer& tokenizer = demo_tokenizer();
  const Tokens expected = tokenizer.encode_with_markers("<bos><|turn>user");
  EXPECT_EQ(render({.prompt = "<bos><|turn>user"}), expected);
  EXPECT_EQ(render({.prompt = "<|turn>user"}), expected);
  EXPECT_EQ(markers_of(tokenizer, expected).size(), 2);
}

TEST(Prompt, KnowsWhenAThoughtIsLeftOpen) {
  const auto open = [](const char* text) { return ends_in_thought(demo_tokenizer(), render({.prompt = text})); };
  EXPECT_TRUE(open("<|turn>model\n<|channel>thought\nSo"));
  EXPECT_FALSE(open("<|turn>model\n<|channel>thought\n<channel|>"));
  EXPECT_FALSE(open("<|channel>thought\n<turn|>\n<|turn>model\n"));
}

TEST(PromptTest, Gemma4OpensAReplyWithAnEmptyThoughtUnlessItThinks) {
  for (const bool thinking : {false, true}) {
    const Request request{.prompt = std::vector<Message>{{.content = "Hi"}}, .thinking = thinking};
    Tokens wanted = render(request);
    if (!thinking)
      std::ranges::copy(demo_tokenizer().encode_with_markers("<|channel>thought\n<channel|>"),
                        std::back_inserter(wanted));
    EXPECT_EQ(render_prompt(demo_tokenizer(), request, 8192, ChatFormat::gemma4).tokens, wanted);
  }
}

}  // namespace
}  // namespace fresco::test
