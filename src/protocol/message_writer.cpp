#include "protocol/message_writer.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/overloaded.h"
#include "protocol/item_writer.h"
#include "protocol/wire.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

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
  // Some clients drop a thought that has no signature, so each gets one. fresco never checks it.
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

}  // namespace

std::unique_ptr<Writer> make_message_writer(std::string model) {
  return std::make_unique<MessageWriter>(std::move(model));
}

}  // namespace fresco::protocol
