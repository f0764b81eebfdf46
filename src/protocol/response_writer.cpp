#include "protocol/response_writer.h"

#include <fmt/format.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "base/overloaded.h"
#include "protocol/item_writer.h"
#include "protocol/wire.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

json usage_json(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
}

class ResponseWriter final : public ItemWriter {
 public:
  ResponseWriter(const Field& body, std::string model, std::set<std::string> custom_tools)
      : custom_tools_(std::move(custom_tools)),
        envelope_{{"id", "resp_" + tag_},      {"object", "response"},          {"created_at", std::time(nullptr)},
                  {"model", std::move(model)}, {"status", "in_progress"},       {"output", json::array()},
                  {"error", nullptr},          {"incomplete_details", nullptr}, {"store", false},
                  {"tools", json::array()},    {"tool_choice", "auto"},         {"parallel_tool_calls", true}} {
    for (const char* key : {"instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "reasoning",
                            "temperature", "text", "tool_choice", "tools", "top_p"}) {
      if (body[key].present()) envelope_[key] = body[key].json();
    }
  }

  std::string error_frame(const Failure& failure) override {
    json response = envelope_;
    response["status"] = "failed";
    response["error"] = {{"code", "server_error"}, {"message", failure.what()}};
    return event("failed", {{"response", std::move(response)}});
  }

 protected:
  std::string start(const Started& /*started*/) override {
    const std::string created = event("created", {{"response", envelope_}});
    return created + event("in_progress", {{"response", envelope_}});
  }

  std::string open(int index, const Item& piece) override {
    Shape shape = shape_of(index, piece);
    shape.text.clear();
    json item = shape.item_json("in_progress");
    if (shape.is_part) item["content"].clear();
    std::string frames = event("output_item.added", {{"output_index", index}, {"item", std::move(item)}});
    if (shape.is_part) frames += event("content_part.added", shape.place_json("part", shape.part_json()));
    return frames;
  }

  std::string grow(int index, const Item& piece) override {
    const Shape shape = shape_of(index, piece);
    return event(shape.stem + ".delta", shape.place_json("delta", shape.text));
  }

  std::string close(int index, const Item& item) override {
    const Shape shape = shape_of(index, item);
    json done = shape.place_json(shape.key, shape.text);
    if (!shape.is_part) done["name"] = shape.members["name"];
    std::string frames = event(shape.stem + ".done", std::move(done));
    if (shape.is_part) frames += event("content_part.done", shape.place_json("part", shape.part_json()));
    return frames + event("output_item.done", {{"output_index", index}, {"item", shape.item_json("completed")}});
  }

  std::string finish(std::span<const Item> items, const Finished& finished) override {
    const json response = response_json(items, finished);
    return event(response["status"].get<std::string>(), {{"response", response}});
  }

  [[nodiscard]] std::string whole(std::span<const Item> items, const Finished& finished) const override {
    return to_json_text(response_json(items, finished));
  }

 private:
  /// All kinds of item are one text under other names.
  struct Shape {
    int index;
    json members;      // of the item, but for its text and status
    std::string stem;  // of its events' names
    const char* key;
    std::string text;
    bool is_part;  // whether the text lies in a content part, whose type is the stem

    [[nodiscard]] json part_json() const {
      json part{{"type", stem}, {key, text}};
      if (stem == "output_text") part["annotations"] = json::array();
      return part;
    }

    [[nodiscard]] json item_json(const char* status) const {
      json item = members;
      item["status"] = status;
      item[is_part ? "content" : key] = is_part ? json::array({part_json()}) : json(text);
      return item;
    }

    [[nodiscard]] json place_json(const char* name, json value) const {
      json place{{"item_id", members["id"]}, {"output_index", index}, {name, std::move(value)}};
      if (is_part) place["content_index"] = 0;
      if (stem == "output_text") place["logprobs"] = json::array();
      return place;
    }
  };

  [[nodiscard]] Shape shape_of(int index, const Item& item) const {
    const auto id = [&](const char* prefix) { return fmt::format("{}_{}_{}", prefix, tag_, index); };
    const auto of_thought = [&](const Reasoning& thought) -> Shape {
      return {index,
              {{"type", "reasoning"}, {"id", id("rs")}, {"summary", json::array()}},
              "reasoning_text",
              "text",
              thought.text,
              true};
    };
    const auto of_text = [&](const Text& answer) -> Shape {
      return {index,         {{"type", "message"}, {"id", id("msg")}, {"role", "assistant"}},
              "output_text", "text",
              answer.text,   true};
    };
    const auto of_call = [&](const ToolCall& call) -> Shape {
      json members{{"type", "function_call"}, {"id", id("fc")}, {"call_id", id("call")}, {"name", call.name}};
      if (!custom_tools_.contains(call.name))
        return {index, members, "function_call_arguments", "arguments", call.arguments, false};
      members["type"] = "custom_tool_call";
      const json input = parse_json(call.arguments, "a call's arguments").value(kCustomInput, json());
      return {index,
              members,
              "custom_tool_call_input",
              "input",
              input.is_string() ? input.get<std::string>() : call.arguments,
              false};
    };
    return std::visit(Overloaded{of_thought, of_text, of_call}, item);
  }

  [[nodiscard]] json response_json(std::span<const Item> items, const Finished& finished) const {
    const bool cut = finished.reason != FinishReason::stop && finished.reason != FinishReason::tool_calls;
    json response = envelope_;
    for (int index = 0; index < std::ssize(items); ++index)
      response["output"].push_back(shape_of(index, items[index]).item_json("completed"));
    response["status"] = cut ? "incomplete" : "completed";
    if (cut) response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response["usage"] = usage_json(finished.usage);
    return response;
  }

  std::string event(const std::string& name, json members) {
    members["type"] = "response." + name;
    members["sequence_number"] = events_++;
    return named_frame(members);
  }

  std::string tag_ = random_tag();
  std::set<std::string> custom_tools_;
  json envelope_;
  int events_ = 0;
};

}  // namespace

std::unique_ptr<Writer> make_response_writer(const Field& body, std::string model, std::set<std::string> custom_tools) {
  return std::make_unique<ResponseWriter>(body, std::move(model), std::move(custom_tools));
}

}  // namespace fresco::protocol
