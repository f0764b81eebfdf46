#include "protocol/response_writer.h"

#include <fmt/format.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "base/memory_lease.h"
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

/// Gives an object each of these members that it lacks.
void complete(json& object, const json& defaults) {
  for (const auto& [key, value] : defaults.items()) {
    if (object[key].is_null()) object[key] = value;
  }
}

/// Returns the request's settings, which a response repeats. Clients that were generated from the Open Responses schema
/// need every member, whether the request set it or not.
json settings_json(const Field& body, const Sampling& defaults) {
  json settings{{"instructions", nullptr},
                {"max_output_tokens", nullptr},
                {"max_tool_calls", nullptr},
                {"metadata", json::object()},
                {"parallel_tool_calls", true},
                {"prompt_cache_key", nullptr},
                {"reasoning", json::object()},
                {"safety_identifier", nullptr},
                {"text", json::object()},
                {"tool_choice", "auto"},
                {"tools", json::array()},
                {"user", nullptr},
                {"temperature", defaults.temperature},
                {"top_p", defaults.top_p.value_or(1)},
                {"presence_penalty", defaults.presence_penalty},
                {"frequency_penalty", defaults.frequency_penalty}};
  for (const auto& [key, value] : settings.items()) {
    if (body[key].present()) value = body[key].json();
  }
  complete(settings["reasoning"], {{"effort", nullptr}, {"summary", nullptr}});
  complete(settings["text"], {{"format", {{"type", "text"}}}});
  if (json& format = settings["text"]["format"]; format["type"] == "json_schema") {
    complete(format, {{"name", "reply"}, {"description", nullptr}, {"strict", false}});
  }
  for (json& tool : settings["tools"]) {
    if (tool["type"] == "function")
      complete(tool, {{"description", nullptr}, {"parameters", nullptr}, {"strict", false}});
  }
  return settings;
}

class ResponseWriter final : public ItemWriter {
 public:
  ResponseWriter(const Field& body, const Defaults& defaults, WireTools tools)
      : tools_(std::move(tools)),
        envelope_(settings_json(body, defaults.sampling)),
        memory_(defaults.memory, json_working_bytes(to_json_text(envelope_))) {
    envelope_.update({{"id", "resp_" + tag_},
                      {"object", "response"},
                      {"model", defaults.model},
                      {"created_at", std::time(nullptr)},
                      {"completed_at", nullptr},
                      {"status", "in_progress"},
                      {"output", json::array()},
                      {"usage", nullptr},
                      {"error", nullptr},
                      {"incomplete_details", nullptr},
                      {"previous_response_id", nullptr},
                      {"store", false},
                      {"background", false},
                      {"truncation", "disabled"},
                      {"service_tier", "default"},
                      {"top_logprobs", 0}});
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
    if (shape.stem.empty()) return {};
    return event(shape.stem + ".delta", shape.place_json("delta", shape.text));
  }

  std::string close(int index, const Item& item) override {
    const Shape shape = shape_of(index, item);
    json done = shape.place_json(shape.key, shape.text);
    if (!shape.is_part) done["name"] = shape.members.value("name", json());
    std::string frames = shape.stem.empty() ? "" : event(shape.stem + ".done", std::move(done));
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
  /// Describes an output item. Every kind of item carries one text, and the kinds differ only in their JSON names.
  struct Shape {
    int index;
    json members;      // the item's members, without its text and status
    std::string stem;  // the prefix of the item's event names; empty if the item is sent whole
    const char* key;
    std::string text;
    bool is_part;  // whether the text lies in a content part, whose type is the stem

    [[nodiscard]] json part_json() const {
      json part{{"type", stem}, {key, text}};
      if (stem == "output_text") part["annotations"] = part["logprobs"] = json::array();
      return part;
    }

    [[nodiscard]] json item_json(const char* status) const {
      json item = members;
      item["status"] = status;
      if (stem.empty()) return item;
      if (is_part) {
        item["content"] = json::array({part_json()});
      } else {
        item[key] = text;
      }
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
      const WireTool tool = wire_tool_of(call, tools_);
      json members{{"id", id("fc")}, {"call_id", id("call")}};
      if (tool.kind == WireTool::Kind::search) {
        members.update({{"type", "tool_search_call"},
                        {"execution", "client"},
                        {"arguments", parse_json(call.arguments, "a call's arguments")}});
        return {index, members, "", "arguments", "", false};
      }
      members["name"] = tool.name;
      if (!tool.space.empty()) members["namespace"] = tool.space;
      if (tool.kind == WireTool::Kind::custom) {
        members["type"] = "custom_tool_call";
        return {index, members, "custom_tool_call_input", "input", custom_input(call), false};
      }
      members["type"] = "function_call";
      return {index, members, "function_call_arguments", "arguments", call.arguments, false};
    };
    return std::visit(Overloaded{of_thought, of_text, of_call}, item);
  }

  [[nodiscard]] json response_json(std::span<const Item> items, const Finished& finished) const {
    const bool cut = finished.reason != FinishReason::stop && finished.reason != FinishReason::tool_calls;
    json response = envelope_;
    for (int index = 0; index < std::ssize(items); ++index)
      response["output"].push_back(shape_of(index, items[index]).item_json("completed"));
    response["status"] = cut ? "incomplete" : "completed";
    if (cut) {
      response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    } else {
      response["completed_at"] = std::time(nullptr);
    }
    response["usage"] = usage_json(finished.usage);
    return response;
  }

  std::string event(const std::string& name, json members) {
    members["type"] = "response." + name;
    members["sequence_number"] = events_++;
    return named_frame(members);
  }

  std::string tag_ = random_tag();
  WireTools tools_;
  json envelope_;
  MemoryLease memory_;  // for the envelope, which repeats the tools and the instructions
  int events_ = 0;
};

}  // namespace

std::unique_ptr<Writer> make_response_writer(const Field& body, const Defaults& defaults, WireTools tools) {
  return std::make_unique<ResponseWriter>(body, defaults, std::move(tools));
}

}  // namespace fresco::protocol
