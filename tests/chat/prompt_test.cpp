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
