// POST /v1/messages, which is Anthropic's.
#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "base/overloaded.h"
#include "protocol/common_fields.h"
#include "protocol/conversation.h"
#include "protocol/image_parts.h"
#include "protocol/item_writer.h"
#include "protocol/wire.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

/// Claude Code opens its system text with this, and a value that would spoil the prefix cache at each request.
constexpr std::string_view kBillingBlock = "x-anthropic-billing-header:";

json usage_json(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"output_tokens", usage.completion_tokens}};
}

json stop_json(const Finished& finished) {
  if (finished.reason == FinishReason::stop && !finished.stop_string.empty())
    return {{"stop_reason", "stop_sequence"}, {"stop_sequence", finished.stop_string}};
  const char* reason = finished.reason == FinishReason::stop ? "end_turn" : "max_tokens";
  return {{"stop_reason", finished.reason == FinishReason::tool_calls ? "tool_use" : reason},
          {"stop_sequence", nullptr}};
}

class MessageWriter final : public ItemWriter {
 public:
  explicit MessageWriter(std::string model) : model_(std::move(model)) {}

  std::string error_frame(const Failure& failure) override {
    return "event: error\ndata: " + failure.body(Dialect::anthropic) + "\n\n";
  }

 protected:
  std::string start(const Started& started) override {
    return named_frame(
        {{"type", "message_start"}, {"message", message_json({}, {.prompt_tokens = started.prompt_tokens})}});
  }

  std::string open(int index, const Item& piece) override {
    Item empty = piece;
    std::visit(Overloaded{[](ToolCall& call) { call.arguments = "{}"; }, [](auto& words) { words.text.clear(); }},
               empty);
    return named_frame(
        {{"type", "content_block_start"}, {"index", index}, {"content_block", block_json(index, empty)}});
  }

  std::string grow(int index, const Item& piece) override {
    const Overloaded delta{
        [](const Reasoning& more) { return json{{"type", "thinking_delta"}, {"thinking", more.text}}; },
        [](const Text& more) { return json{{"type", "text_delta"}, {"text", more.text}}; },
        [](const ToolCall& call) { return json{{"type", "input_json_delta"}, {"partial_json", call.arguments}}; }};
    return named_frame({{"type", "content_block_delta"}, {"index", index}, {"delta", std::visit(delta, piece)}});
  }

  std::string close(int index, const Item& /*item*/) override {
    return named_frame({{"type", "content_block_stop"}, {"index", index}});
  }

  std::string finish(std::span<const Item> /*items*/, const Finished& finished) override {
    return named_frame(
               {{"type", "message_delta"}, {"delta", stop_json(finished)}, {"usage", usage_json(finished.usage)}}) +
           named_frame({{"type", "message_stop"}});
  }

  [[nodiscard]] std::string whole(std::span<const Item> items, const Finished& finished) const override {
    json message = message_json(items, finished.usage);
    message.update(stop_json(finished));
    return to_json_text(message);
  }

 private:
  // Some clients drop a thought that has no signature. Nothing checks it.
  [[nodiscard]] json block_json(int index, const Item& item) const {
    const Overloaded block{
        [&](const Reasoning& all) { return json{{"type", "thinking"}, {"thinking", all.text}, {"signature", tag_}}; },
        [](const Text& all) { return json{{"type", "text"}, {"text", all.text}}; },
        [&](const ToolCall& call) {
          return json{{"type", "tool_use"},
                      {"id", fmt::format("toolu_{}_{}", tag_, index)},
                      {"name", call.name},
                      {"input", parse_json(call.arguments, "a call's arguments")}};
        }};
    return std::visit(block, item);
  }

  [[nodiscard]] json message_json(std::span<const Item> items, const Usage& usage) const {
    json content = json::array();
    for (int index = 0; index < std::ssize(items); ++index) content.push_back(block_json(index, items[index]));
    return {{"id", "msg_" + tag_},           {"type", "message"},
            {"role", "assistant"},           {"model", model_},
            {"content", std::move(content)}, {"stop_reason", nullptr},
            {"stop_sequence", nullptr},      {"usage", usage_json(usage)}};
  }

  std::string model_;
  std::string tag_ = random_tag();
};

std::string read_system(const Field& system) {
  if (!system.is_list()) return system.text_or_empty();
  std::string text;
  for (const Field& block : system.items()) {
    block["type"].expect("text");
    const std::string more = block["text"].text();
    if (!more.starts_with(kBillingBlock)) text += (text.empty() ? "" : "\n\n") + more;
  }
  return text;
}

Part read_part(const Field& block, ImageParts& images) {
  const std::string type = block["type"].text();
  if (type == "text") return block["text"].text();
  if (type != "image") block["type"].refuse("text, image, thinking, tool_use and tool_result blocks, in their places");
  const Field source = block["source"];
  if (source["type"].text() == "base64") return images.read_base64(source["data"]);
  if (source["type"].text() != "url") source["type"].refuse(R"("base64" and "url")");
  return images.read(source["url"]);
}

Message read_result(const Field& block, ImageParts& images) {
  std::vector<Part> parts;
  if (block["is_error"].boolean(false)) parts.emplace_back("Error: ");
  if (const Field content = block["content"]; content.is_list()) {
    for (const Field& part : content.items()) parts.push_back(read_part(part, images));
  } else {
    parts.emplace_back(content.text_or_empty());
  }
  return {.role = Role::tool, .content = std::move(parts), .call_id = block["tool_use_id"].text()};
}

/// Each result in it becomes a message of its own, before the rest.
void add_message(const Field& wire, ImageParts& images, std::vector<Message>& messages) {
  Message message{.role = read_role(wire["role"])};
  if (message.role == Role::tool) wire["role"].refuse("user, assistant and system");
  const Field content = wire["content"];
  if (!content.is_list()) {
    message.content = content.text();
    messages.push_back(std::move(message));
    return;
  }
  const bool by_model = message.role == Role::assistant;
  const std::size_t before = messages.size();
  auto& parts = message.content.emplace<std::vector<Part>>();
  for (const Field& block : content.items()) {
    const std::string type = block["type"].text();
    if (by_model && (type == "thinking" || type == "redacted_thinking")) {
      message.reasoning += block["thinking"].text_or_empty();
    } else if (by_model && type == "tool_use") {
      if (!block["input"].json().is_object()) block["input"].refuse("an object");
      message.calls.push_back({block["name"].text(), to_json_text(block["input"].json()), block["id"].text()});
    } else if (!by_model && type == "tool_result") {
      messages.push_back(read_result(block, images));
    } else {
      parts.push_back(read_part(block, images));
    }
  }
  if (!parts.empty() || messages.size() == before) messages.push_back(std::move(message));
}

// A tool with a type of its own has a schema that only Anthropic's models know.
void read_tools(const Field& body, Request& request) {
  for (const Field& tool : body["tools"].items_or_none()) {
    if (!tool["type"].present() || tool["type"].text() == "custom")
      request.tools.push_back(read_function(tool, "input_schema"));
  }
  const Field choice = body["tool_choice"];
  const std::string type = choice.present() ? choice["type"].text() : "auto";
  if (type == "tool") {
    force_tool(choice["name"], request);
  } else if (type == "any") {
    request.tool_choice.required = true;
  } else if (type == "none") {
    request.tools.clear();
  } else if (type != "auto") {
    choice["type"].refuse("auto, any, tool and none");
  }
  request.parallel_calls = !choice["disable_parallel_tool_use"].boolean(false);
}

bool read_thinking(const Field& thinking) {
  const std::string type = thinking.present() ? thinking["type"].text() : "disabled";
  if (type != "enabled" && type != "adaptive" && type != "disabled")
    thinking["type"].refuse("enabled, adaptive and disabled");
  return type != "disabled";
}

Request read_prompt(const Field& body, const Defaults& defaults) {
  refuse_if_set(body, {"mcp_servers", "container"}, "fresco runs no tools; offer them in tools");
  Request request{.thinking = read_thinking(body["thinking"]), .preserve_thinking = defaults.preserve_thinking};
  auto& messages = request.prompt.emplace<std::vector<Message>>();
  if (std::string system = read_system(body["system"]); !system.empty())
    messages.push_back({.role = Role::system, .content = std::move(system)});
  ImageParts images(defaults);
  for (const Field& wire : body["messages"].items()) add_message(wire, images, messages);
  if (body["messages"].json().empty()) body["messages"].refuse("a list of at least one message");
  read_tools(body, request);
  for (const Field& format : {body["output_format"], body["output_config"]["format"]}) {
    format["type"].expect("json_schema");
    if (format.present()) request.constraint = schema_constraint(format["schema"]);
  }
  return request;
}

}  // namespace

Request parse_message_prompt(std::string body, const Defaults& defaults) {
  return read_prompt(parse_body(std::move(body)), defaults);
}

Call parse_message(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_chat_extensions(fields);
  Call call{.request = read_prompt(fields, defaults),
            .stream = fields["stream"].boolean(false),
            .writer = std::make_unique<MessageWriter>(defaults.model)};
  if (const Field last = fields["messages"].items().back(); last["role"].text() == "assistant")
    last.reject(
        "starts the reply, which is not supported; end with a user message, and use output_config.format for JSON");
  Sampling& sampling = call.request.sampling =
      read_sampling(fields, defaults, fields["max_tokens"], fields["stop_sequences"]);
  if (const Field budget = fields["thinking"]["budget_tokens"]; budget.present())
    sampling.reasoning_budget = budget.integer(0, std::numeric_limits<int>::max());
  return call;
}

}  // namespace fresco::protocol
