#include "protocol/conversation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "protocol/common_fields.h"
#include "protocol/image_parts.h"

namespace fresco::protocol {
namespace {

constexpr std::size_t kMaxNameBytes = 256;

constexpr auto kRoles = std::to_array<std::pair<std::string_view, Role>>({{"system", Role::system},
                                                                          {"developer", Role::developer},
                                                                          {"user", Role::user},
                                                                          {"assistant", Role::assistant},
                                                                          {"tool", Role::tool}});
constexpr auto kEfforts = std::to_array<std::string_view>({"none", "minimal", "low", "medium", "high", "xhigh", "max"});

Part read_part(const Field& part, ImageParts& images) {
  if (part.is_text()) return part.text();
  const std::string type = part["type"].text();
  if (type == "text" || type == "refusal") return part[type].text();
  if (type == "image_url" || type == "image") return images.read(part[type]);
  part["type"].refuse("text and image_url parts: the model takes no audio, video or files");
}

ToolCall read_call(const Field& call) {
  call["type"].expect("function");
  const Field arguments = call["function"]["arguments"];
  return {.name = call["function"]["name"].text(),
          .arguments = arguments.json().is_object() ? to_json_text(arguments.json()) : arguments.text_or_empty(),
          .id = call["id"].text_or_empty()};
}

Message read_message(const Field& wire, ImageParts& images) {
  refuse_if_set(wire, {"function_call"}, "use tool_calls");
  refuse_if_set(wire, {"audio"}, "the model takes no audio");
  Message message{.role = read_role(wire["role"])};
  const Field content = wire["content"];
  if (content.is_list()) {
    auto& parts = message.content.emplace<std::vector<Part>>();
    for (const Field& part : content.items()) parts.push_back(read_part(part, images));
  } else if (content.is_text()) {
    message.content = content.text();
  } else if (content.present()) {
    content.refuse("a string or a list of parts");
  } else if (message.role == Role::tool) {
    message.content = JsonResult{"null"};
  }
  if (message.role == Role::tool) {
    message.call_id = wire["tool_call_id"].text_or_empty();
    message.tool_name = wire["name"].text_or_empty();
  } else if (message.role == Role::assistant) {
    message.reasoning = wire["reasoning"].text_or_empty();
    if (message.reasoning.empty()) message.reasoning = wire["reasoning_content"].text_or_empty();
    for (const Field& call : wire["tool_calls"].items_or_none()) message.calls.push_back(read_call(call));
  }
  return message;
}

std::vector<Message> read_messages(const Field& field, ImageParts images) {
  std::vector<Message> messages;
  for (const Field& wire : field.items()) {
    messages.push_back(read_message(wire, images));
    // Google's own shape keeps results on the message that made the calls.
    for (const Field& result : wire["tool_responses"].items_or_none()) {
      messages.push_back({.role = Role::tool,
                          .content = JsonResult{to_json_text(result["response"].json())},
                          .tool_name = result["name"].text_or_empty()});
    }
  }
  if (messages.empty()) field.refuse("a list of at least one message");
  return messages;
}

Tool read_tool(const Field& wire) {
  wire["type"].expect("function");
  const Field function = wire["function"];
  Tool tool = read_function(function);
  // Google's template prints a description that is null, not absent, as Python does.
  if (function.json().contains("description") && !function["description"].present()) tool.description = "None";
  return tool;
}

void read_tool_choice(const Field& choice, Request& request) {
  if (read_tool_mode(choice, request)) return;
  if (!choice.json().is_object() || !choice["function"].present())
    choice.refuse(R"("auto", "none", "required" and a named function)");
  choice["type"].expect("function");
  force_tool(choice["function"]["name"], request);
}

template <class Settings>
void read_template_kwargs(const Field& kwargs, Settings& settings) {
  settings.thinking = kwargs["enable_thinking"].boolean(settings.thinking);
  settings.preserve_thinking = kwargs["preserve_thinking"].boolean(settings.preserve_thinking);
}

/// The more specific switch wins.
void read_thinking(const Field& body, const Defaults& defaults, Request& request) {
  const bool answer_comes_first =
      std::holds_alternative<Prediction>(request.start) || std::holds_alternative<Fill>(request.start);
  request.thinking = wants_thought(body["reasoning_effort"], defaults.thinking && !answer_comes_first);
  request.preserve_thinking = defaults.preserve_thinking;
  for (const Field& kwargs : {body, body["extra_body"]["chat_template_kwargs"], body["chat_template_kwargs"]}) {
    read_template_kwargs(kwargs, request);
  }
}

}  // namespace

Role read_role(const Field& field) {
  const auto* role = std::ranges::find(kRoles, field.text(), [](const auto& entry) { return entry.first; });
  if (role == kRoles.end()) field.refuse("system, developer, user, assistant and tool");
  return role->second;
}

Tool read_function(const Field& function, const char* schema_key) {
  const auto schema = [&](const char* key) {
    if (!function[key].present()) return std::string();
    if (!function[key].json().is_object()) function[key].refuse("a JSON schema, as an object");
    return to_json_text(function[key].json());
  };
  Tool tool{function["name"].text(), function["description"].text_or_empty(), schema(schema_key), schema("response"),
            function["strict"].boolean(false)};
  if (tool.name.empty() || tool.name.size() > kMaxNameBytes ||
      tool.name.find_first_of(" \t\r\n{(") != std::string::npos) {
    function["name"].refuse(fmt::format("names of 1 to {} bytes without white space, {{ or (", kMaxNameBytes));
  }
  return tool;
}

void force_tool(const Field& name, Request& request) {
  request.tool_choice.name = name.text();
  if (std::ranges::find(request.tools, name.text(), &Tool::name) == request.tools.end())
    name.refuse("only names that are in tools");
}

// With "none", the model is not told of the tools.
bool read_tool_mode(const Field& choice, Request& request) {
  if (choice.json() == "none") request.tools.clear();
  request.tool_choice.required = choice.json() == "required";
  return !choice.present() || choice.json() == "auto" || choice.json() == "none" || request.tool_choice.required;
}

bool wants_thought(const Field& effort, bool fallback) {
  if (!effort.present()) return fallback;
  if (std::ranges::find(kEfforts, effort.text()) == kEfforts.end())
    effort.refuse(fmt::format("{}", fmt::join(kEfforts, ", ")));
  return effort.text() != "none";
}

void read_conversation(const Field& body, const Defaults& defaults, Request& request) {
  refuse_if_set(body, {"functions", "function_call"}, "use tools and tool_choice");
  refuse_if_set(body, {"continue_final_message", "chat_template"}, "write the prompt out for /v1/completions");
  request.prompt = read_messages(body["messages"], ImageParts(defaults));
  for (const Field& tool : body["tools"].items_or_none()) request.tools.push_back(read_tool(tool));
  read_tool_choice(body["tool_choice"], request);
  request.parallel_calls = body["parallel_tool_calls"].boolean(true);
  request.open_reply = body["add_generation_prompt"].boolean(true);
  request.inline_thought = defaults.inline_thought;
  read_thinking(body, defaults, request);
}

void apply_template_kwargs(const std::string& json, Defaults& defaults) {
  const Field kwargs = Field::from_user(json, "--chat-template-kwargs");
  for (const auto& [key, value] : kwargs.members()) {
    if (key != "enable_thinking" && key != "preserve_thinking") {
      value.reject("is unknown to the chat template; use enable_thinking or preserve_thinking");
    }
  }
  read_template_kwargs(kwargs, defaults);
}

}  // namespace fresco::protocol
