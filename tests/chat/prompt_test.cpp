#include "chat/prompt.h"

#include <map>
#include <nlohmann/json.hpp>

#include "support/files.h"
#include "tokenizer/decoder.h"

namespace fresco::test {
namespace {

using nlohmann::json;

/// Nothing if the message needs tools or media.
std::optional<Message> message_of(const json& wire) {
  static const std::map<std::string, Role> roles{{"system", Role::system},
                                                 {"developer", Role::developer},
                                                 {"user", Role::user},
                                                 {"assistant", Role::assistant}};
  if (!roles.contains(wire["role"]) || wire.contains("tool_calls")) return {};
  Message message{.role = roles.at(wire["role"]),
                  .reasoning = wire.value("reasoning", wire.value("reasoning_content", ""))};
  if (wire["content"].is_string()) message.content = wire["content"].get<std::string>();
  if (wire["content"].is_array()) {
    auto& parts = message.content.emplace<std::vector<std::string>>();
    for (const json& part : wire["content"]) {
      if (part["type"] != "text") return {};
      parts.push_back(part["text"]);
    }
  }
  return message;
}

Tokens markers_of(const Tokenizer& tokenizer, Tokens tokens) {
  std::erase_if(tokens,
                [&](Token token) { return tokenizer.piece(token).kind != Tokenizer::Piece::Kind::marker; });
  return tokens;
}

TEST_F(WithTestData, ChatMatchesTheTemplate) {
  int checked = 0;
  for (const json& sample : json::parse(read_file(data("formats/chat/render_cases.json")))) {
    std::vector<Message> messages;
    for (const json& wire : sample["messages"]) {
      if (const std::optional<Message> message = message_of(wire)) messages.push_back(*message);
    }
    if (messages.size() != sample["messages"].size() || !sample.value("tools", json::array()).empty())
      continue;
    const Tokens ids = render_chat(
        real_tokenizer(), messages,
        {.thinking = sample.value("enable_thinking", false), .open_reply = sample["add_generation_prompt"]});
    EXPECT_EQ(decode(real_tokenizer(), ids), sample["prompt"].get<std::string>());
    EXPECT_EQ(ids == sample["ids"].get<Tokens>(), sample["name"] != "markers_in_text") << sample["name"];
    ++checked;
  }
  EXPECT_EQ(checked, 24);
}

TEST(Prompt, TypedMarkersStayText) {
  const Tokenizer& tokenizer = demo_tokenizer();
  Tokens all(1024);
  std::iota(all.begin(), all.end(), 0);
  const std::string typed = decode(tokenizer, markers_of(tokenizer, all));
  const auto markers_with = [&](const std::string& text) {
    const std::vector<Message> messages{
        {Role::system, text}, {Role::user, std::vector{text, text}}, {Role::assistant, text, text}};
    return markers_of(tokenizer, render_chat(tokenizer, messages, {.thinking = true}));
  };
  EXPECT_EQ(markers_with(typed), markers_with("plain"));
}

TEST(Prompt, RawTextGetsOneBos) {
  const Tokenizer& tokenizer = demo_tokenizer();
  const Tokens expected = tokenizer.encode_with_markers("<bos><|turn>user");
  EXPECT_EQ(render_raw(tokenizer, "<bos><|turn>user"), expected);
  EXPECT_EQ(render_raw(tokenizer, "<|turn>user"), expected);
  EXPECT_EQ(markers_of(tokenizer, expected).size(), 2);
}

TEST(Prompt, KnowsWhenAThoughtIsLeftOpen) {
  const auto open = [](const char* text) {
    return ends_in_thought(demo_tokenizer(), render_raw(demo_tokenizer(), text));
  };
  EXPECT_TRUE(open("<|turn>model\n<|channel>thought\nSo"));
  EXPECT_FALSE(open("<|turn>model\n<|channel>thought\n<channel|>"));
  EXPECT_FALSE(open("<|channel>thought\n<turn|>\n<|turn>model\n"));
}

}  // namespace
}  // namespace fresco::test
