// Random conversations and tool schemas for each protocol. Every text, result, field name and enum value is a
// word of its own, and each must be in the prompt.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <random>

#include "chat/prompt.h"
#include "protocol/protocol.h"
#include "support/files.h"
#include "tokenizer/decoder.h"

namespace fresco::test {
namespace {

using nlohmann::json;

constexpr int kTrials = 300;
constexpr const char* kPdf = "JVBERi0xLjQK";

json list(std::initializer_list<json> items) { return json::array_t(items); }

/// What is the same for all protocols: the words, the schemas, and an order of events in which results come at any
/// time.
class Writer {
 public:
  explicit Writer(int seed) : random_(seed) {}
  virtual ~Writer() = default;

  json write() {
    const int tools = pick(3);
    for (int i = 0; i < tools; ++i) add_tool(word(), word(), root_schema());
    add_text("user");
    for (int events = pick(12); events > 0; --events) add_event();
    if (pick(2) == 0) add_text("user");
    return body_;
  }

  std::vector<std::string> words;
  /// Each call's argument, and its result.
  std::vector<std::pair<std::string, std::string>> answered;

 protected:
  virtual void add_tool(const std::string& name, const std::string& description, const json& schema) = 0;
  virtual void add_text(const std::string& role) = 0;
  virtual void add_calls(const std::vector<std::pair<std::string, json>>& calls) = 0;
  virtual void add_result(const std::string& id, const std::string& first_word) = 0;

  int pick(int choices) { return static_cast<int>(random_() % choices); }

  /// No word is a part of another.
  std::string word() { return words.emplace_back(fmt::format("w{}x", words.size())); }

  std::string text() {
    const std::array gaps{" ", " <|channel>", "<channel|>", " <|channel>thought\n", "<turn|>", "\n"};
    std::string all = word();
    for (int more = pick(3); more > 0; --more) all += gaps[pick(gaps.size())] + word();
    return all;
  }

  json body_;

 private:
  void add_event() {
    const int kind = pick(8);
    if (kind < 2) {
      std::vector<std::pair<std::string, json>> calls;
      for (int count = 1 + pick(3); count > 0; --count) {
        const std::string argument = word();
        pending_.push_back(argument);
        calls.emplace_back(argument, json{{"place", argument}, {word(), list({word()})}});
      }
      add_calls(calls);
    } else if (kind < 5 && !pending_.empty()) {
      const auto call = pending_.begin() + pick(static_cast<int>(pending_.size()));
      add_result(*call, answered.emplace_back(*call, word()).second);
      pending_.erase(call);
    } else if (kind < 5) {
      add_result("no such call", word());
    } else {
      add_text(std::array{"user", "assistant", "system"}[kind - 5]);
    }
  }

  json root_schema() {
    definitions_ = json::object();
    json root = pick(4) == 0 ? json{{"anyOf", list({record(2), record(2)})}} : record(3);
    root["$defs"] = definitions_;
    return root;
  }

  json record(int depth) {
    json properties = json::object();
    for (int count = 1 + pick(2); count > 0; --count) properties[word()] = schema(depth - 1);
    return {{"type", "object"}, {"properties", properties}, {"required", list({properties.begin().key()})}};
  }

  json schema(int depth) {
    json made = depth > 0 && pick(3) > 0 ? nested(depth) : leaf();
    if (pick(3) == 0) made[made.contains("description") ? "title" : "description"] = word();
    return made;
  }

  json leaf() {
    switch (pick(8)) {
      case 0:
        return {{"type", "string"}, {"enum", list({word(), word()})}};
      case 1:
        return {{"enum", list({word(), 7, nullptr})}};
      case 2:
        return {{"const", word()}};
      case 3:
        return {{"type", list({"string", "null"})}, {"enum", list({word(), nullptr})}};
      case 4:
        return {{"type", list({"string", "integer"})}, {"default", word()}, {"description", word()}};
      case 5:
        return {{"$ref", "#"}};
      case 6:
        return {{"type", "integer"}, {"maximum", 9}, {"x-unit", word()}};
      default:
        return {{"type", "string"}, {"pattern", word()}, {"format", word()}};
    }
  }

  json nested(int depth) {
    const auto inner = [&] { return schema(depth - 1); };
    switch (pick(9)) {
      case 0:
        return record(depth);
      case 1:
        return {{"type", "array"}, {"items", inner()}};
      case 2:
        return {{"type", "array"}, {"prefixItems", list({inner(), inner()})}};
      case 3:
        return {{"type", "object"}, {"additionalProperties", inner()}};
      case 4:
        return {{"anyOf", list({inner(), {{"type", "null"}}})}};
      case 5:
        return {{pick(2) == 0 ? "anyOf" : "oneOf", list({inner(), inner()})}};
      case 6:
        return {{"allOf", list({inner(), inner()})}};
      case 7:
        return {{"oneOf", list({record(depth), record(depth)})}, {"properties", {{word(), inner()}}}};
      default:
        const json definition = inner();
        const std::string name = fmt::format("D{}", definitions_.size());
        definitions_[name] = definition;
        return {{"$ref", "#/$defs/" + name}};
    }
  }

  std::mt19937 random_;
  std::vector<std::string> pending_;  // a call's id is its argument
  json definitions_;
};

class ChatWriter final : public Writer {
 public:
  using Writer::Writer;

 protected:
  void add_tool(const std::string& name, const std::string& description, const json& schema) override {
    const json function{{"name", name}, {"description", description}, {"parameters", schema}};
    body_["tools"].push_back({{"type", "function"}, {"function", function}});
    if (pick(3) == 0) body_["tools"].push_back({{"type", "custom"}, {"custom", {{"name", word()}}}});
  }

  json content(const std::string& first) {
    if (pick(2) == 0) return first;
    json parts = list({{{"type", "text"}, {"text", first}}, {{"type", "text"}, {"text", text()}}});
    if (pick(8) == 0) parts.push_back({{"type", "file"}, {"file", {{"filename", word()}, {"file_data", kPdf}}}});
    return parts;
  }

  void add_text(const std::string& role) override {
    json message{{"role", role}, {"content", content(text())}};
    if (role == "user" && pick(4) == 0) message["name"] = word();
    body_["messages"].push_back(message);
  }

  void add_calls(const std::vector<std::pair<std::string, json>>& calls) override {
    json message{{"role", "assistant"}, {"content", content(text())}};
    for (const auto& [id, arguments] : calls) {
      message["tool_calls"].push_back({{"id", id}, {"function", {{"name", "f"}, {"arguments", arguments.dump()}}}});
    }
    body_["messages"].push_back(message);
  }

  void add_result(const std::string& id, const std::string& first_word) override {
    body_["messages"].push_back({{"role", "tool"}, {"tool_call_id", id}, {"content", content(first_word)}});
  }
};

class ResponsesWriter final : public Writer {
 public:
  using Writer::Writer;

 protected:
  void add_tool(const std::string& name, const std::string& description, const json& schema) override {
    json tool{{"type", "function"}, {"name", name}, {"description", description}, {"parameters", schema}};
    if (pick(2) == 0)
      tool = {{"type", "namespace"}, {"name", word()}, {"description", word()}, {"tools", list({tool})}};
    body_["tools"].push_back(tool);
    if (pick(3) == 0) body_["tools"].push_back({{"type", "mcp"}, {"server_label", word()}});
  }

  json content(const std::string& first) {
    if (pick(2) == 0) return first;
    json parts = list({{{"type", "input_text"}, {"text", first}}, {{"type", "output_text"}, {"text", text()}}});
    if (pick(8) == 0) parts.push_back({{"type", "input_file"}, {"filename", word()}, {"file_data", kPdf}});
    return parts;
  }

  void add_text(const std::string& role) override {
    if (role == "assistant" && pick(2) == 0) {
      body_["input"].push_back({{"type", "web_search_call"}, {"action", {{"query", word()}}}, {"status", "completed"}});
      body_["input"].push_back({{"type", "mcp_call"}, {"name", word()}, {"arguments", word()}, {"output", word()}});
    }
    body_["input"].push_back({{"role", role}, {"content", content(text())}});
  }

  void add_calls(const std::vector<std::pair<std::string, json>>& calls) override {
    for (const auto& [id, arguments] : calls) {
      body_["input"].push_back(
          {{"type", "function_call"}, {"call_id", id}, {"name", "f"}, {"arguments", arguments.dump()}});
    }
  }

  void add_result(const std::string& id, const std::string& first_word) override {
    body_["input"].push_back({{"type", "function_call_output"}, {"call_id", id}, {"output", content(first_word)}});
  }
};

class MessagesWriter final : public Writer {
 public:
  using Writer::Writer;

 protected:
  void add_tool(const std::string& name, const std::string& description, const json& schema) override {
    body_["system"].push_back(text_block(text()));
    body_["tools"].push_back({{"name", name}, {"description", description}, {"input_schema", schema}});
    if (pick(3) > 0) return;
    body_["tools"].push_back(
        {{"name", unloaded_.emplace_back(word())}, {"description", word()}, {"defer_loading", true}});
  }

  static json text_block(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

  json blocks(const std::string& first) {
    json all = list({text_block(first)});
    const int kind = pick(12);
    if (kind < 3) all.push_back(text_block(text()));
    if (kind == 3)
      all.push_back({{"type", "document"}, {"title", word()}, {"source", {{"type", "text"}, {"data", text()}}}});
    if (kind == 4) all.push_back({{"type", "document"}, {"source", {{"type", "base64"}, {"data", kPdf}}}});
    if (kind == 5) {
      all.push_back(
          {{"type", "search_result"}, {"title", word()}, {"source", word()}, {"content", list({text_block(text())})}});
    }
    return all;
  }

  void add(const std::string& role, const json& content) {
    body_["messages"].push_back({{"role", role}, {"content", content}});
  }

  void add_text(const std::string& role) override {
    json content = blocks(text());
    for (const std::string& name : std::exchange(unloaded_, {})) {
      content.push_back({{"type", "tool_reference"}, {"tool_name", name}});
    }
    if (role == "assistant" && pick(2) == 0) {
      content.push_back(
          {{"type", "server_tool_use"}, {"id", "s"}, {"name", "web_search"}, {"input", {{"query", word()}}}});
      content.push_back(
          {{"type", "web_search_tool_result"}, {"tool_use_id", "s"}, {"content", list({{{"title", word()}}})}});
    }
    add(role, content);
  }

  void add_calls(const std::vector<std::pair<std::string, json>>& calls) override {
    json content = blocks(text());
    for (const auto& [id, input] : calls)
      content.push_back({{"type", "tool_use"}, {"id", id}, {"name", "f"}, {"input", input}});
    add("assistant", content);
  }

  void add_result(const std::string& id, const std::string& first_word) override {
    json content = pick(2) == 0 ? blocks(text()) : json::array();
    content.push_back({{"type", "tool_result"}, {"tool_use_id", id}, {"content", blocks(first_word)}});
    add("user", content);
  }

  std::vector<std::string> unloaded_;
};

class OllamaWriter final : public Writer {
 public:
  using Writer::Writer;

 protected:
  void add_tool(const std::string& name, const std::string& description, const json& schema) override {
    const json function{{"name", name}, {"description", description}, {"parameters", schema}};
    body_["tools"].push_back({{"type", "function"}, {"function", function}});
  }

  void add(json message) {
    if (pick(6) == 0) message["images"] = list({"AAAA"});
    body_["messages"].push_back(std::move(message));
  }

  void add_text(const std::string& role) override { add({{"role", role}, {"content", text()}}); }

  // Ollama's Python client has no ids, and ties a result to its call by the tool's name alone.
  void add_calls(const std::vector<std::pair<std::string, json>>& calls) override {
    json message{{"role", "assistant"}, {"content", text()}};
    for (const auto& [id, arguments] : calls) {
      json call{{"function", {{"name", tool_of(id)}, {"arguments", arguments}}}};
      if (has_ids_) call["id"] = id;
      message["tool_calls"].push_back(call);
    }
    add(message);
  }

  void add_result(const std::string& id, const std::string& first_word) override {
    json message{{"role", "tool"}, {"tool_name", tool_of(id)}, {"content", first_word + " " + text()}};
    if (has_ids_) message["tool_call_id"] = id;
    add(message);
  }

 private:
  [[nodiscard]] std::string tool_of(const std::string& id) const {
    return has_ids_ ? "f" : fmt::format("f{}", std::hash<std::string>{}(id));
  }

  bool has_ids_ = pick(2) == 0;
};

int count_before(const std::string& prompt, std::string_view marker, std::size_t begin, std::size_t end) {
  int count = 0;
  for (std::size_t at = prompt.find(marker, begin); at < end; at = prompt.find(marker, at + 1)) ++count;
  return count;
}

/// The prompt has no ids, so the third result after a run of calls belongs to the third of those.
void expect_result_beside_call(const std::string& prompt, const std::string& argument, const std::string& result) {
  const std::size_t call = prompt.find(argument);
  const std::size_t first_result = prompt.find("<|tool_response>", call);
  const std::size_t last_call = prompt.rfind("<|tool_call>", first_result);
  std::size_t first_call = prompt.rfind("<|tool_call>", call);
  while (prompt.substr(0, first_call).ends_with("<tool_call|>"))
    first_call = prompt.rfind("<|tool_call>", first_call - 1);
  ASSERT_GT(prompt.find(result), last_call);
  EXPECT_EQ(count_before(prompt, "<|tool_call>", first_call, call),
            count_before(prompt, "<|tool_response>", first_result, prompt.find(result)));
}

template <class ProtocolWriter>
void expect_every_word(decltype(&protocol::parse_chat) parse) {
  int refusals = 0;
  for (int seed = 0; seed < kTrials; ++seed) {
    ProtocolWriter writer(seed);
    const std::string body = writer.write().dump();
    SCOPED_TRACE(body);
    std::string prompt;
    try {
      prompt = decode(demo_tokenizer(), render_prompt(demo_tokenizer(), parse(body, {}).request, 1 << 20).tokens);
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), testing::ContainsRegex("is a PDF|cannot be continued"));
      refusals += 1;
      continue;
    }
    for (const std::string& word : writer.words) ASSERT_THAT(prompt, testing::HasSubstr(word));
    ASSERT_THAT(prompt, testing::Not(testing::ContainsRegex("[0-9]xw[0-9]"))) << "two words have run together";
    for (const auto& [argument, result] : writer.answered) expect_result_beside_call(prompt, argument, result);
  }
  EXPECT_LT(refusals, kTrials / 3);
}

TEST(NothingIsLost, InChatCompletions) { expect_every_word<ChatWriter>(protocol::parse_chat); }
TEST(NothingIsLost, InResponses) { expect_every_word<ResponsesWriter>(protocol::parse_response); }
TEST(NothingIsLost, InMessages) { expect_every_word<MessagesWriter>(protocol::parse_message); }
TEST(NothingIsLost, InOllamasChat) { expect_every_word<OllamaWriter>(protocol::parse_ollama_chat); }

}  // namespace
}  // namespace fresco::test
