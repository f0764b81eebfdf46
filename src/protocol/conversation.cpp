#include "protocol/conversation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "protocol/attachments.h"
#include "protocol/common_fields.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

constexpr int kMaxInt = std::numeric_limits<int>::max();

constexpr auto kRoles = std::to_array<std::pair<std::string_view, Role>>({{"system", Role::system},
                                                                          {"developer", Role::developer},
                                                                          {"user", Role::user},
                                                                          {"assistant", Role::assistant},
                                                                          {"tool", Role::tool}});
constexpr auto kEfforts = std::to_array<std::string_view>({"none", "minimal", "low", "medium", "high", "xhigh", "max"});

Part read_part(const Field& part, Attachments& attachments) {
  if (part.is_text()) return part.text();
  const std::string type = part["type"].text();
  if (type == "text" || type == "refusal") return part[type].text();
  if (type == "image_url" || type == "image") return attachments.image(part[type]);
  if (type == "file") return attachments.file(part[type]);
  return attachments.other(part, "text, image_url and file parts");
}

/// Adds text before or after a message's content.
void add_text(Message& message, std::string text, bool in_front) {
  if (auto* whole = std::get_if<std::string>(&message.content)) message.content = std::vector<Part>{std::move(*whole)};
  auto& parts = std::get<std::vector<Part>>(message.content);
  parts.emplace(in_front ? parts.begin() : parts.end(), std::move(text));
}

void read_assistant_members(const Field& wire, Message& message) {
  message.reasoning = wire["reasoning"].text_or_empty();
  if (message.reasoning.empty()) message.reasoning = wire["reasoning_content"].text_or_empty();
  if (wire["refusal"].present()) add_text(message, wire["refusal"].text(), false);
  for (const Field& call : wire["tool_calls"].items_or_none()) message.calls.push_back(read_tool_call(call));
}

Message read_message(const Field& wire, Attachments& attachments) {
  refuse_if_set(wire, {"function_call"}, "use tool_calls");
  refuse_if_set(wire, {"audio"}, "the model takes no audio");
  refuse_if_set(wire, {"images"}, "send them as image_url parts of content");
  Message message{.role = read_role(wire["role"])};
  const Field content = wire["content"];
  if (content.is_list()) {
    auto& parts = message.content.emplace<std::vector<Part>>();
    for (const Field& part : content.items()) parts.push_back(read_part(part, attachments));
  } else if (content.is_text()) {
    message.content = content.text();
  } else if (content.present()) {
    content.refuse("a string or a list of parts");
  } else if (message.role == Role::tool) {
    message.content = JsonResult{"null"};
  }

  if (message.role == Role::assistant) {
    read_assistant_members(wire, message);
  } else {
    refuse_if_set(wire, {"tool_calls"}, "only an assistant's message has calls");
  }
  if (message.role == Role::tool) {
    message.call_id = wire["tool_call_id"].text_or_empty();
    message.tool_name = wire["name"].text_or_empty();
  }
  return message;
}

/// Assistants' names are only shown if there are several. A lone assistant is the model itself, which would start its
/// own replies with the name if it saw one.
bool has_several_assistants(const std::vector<Field>& messages) {
  std::set<std::string> names;
  for (const Field& wire : messages) {
    if (wire["role"].json() == "assistant" && wire["name"].present()) names.insert(wire["name"].text());
  }
  return names.size() > 1;
}

std::vector<Message> read_messages(const Field& field, const Defaults& defaults, bool continues_last) {
  const std::vector<Field> list = field.items();
  if (list.empty()) field.refuse("a list of at least one message");
  const std::size_t newest = newest_user_message(field, continues_last ? 1 : 0);
  const bool names_assistants = has_several_assistants(list);

  Attachments attachments(defaults);
  std::vector<Message> messages;
  for (std::size_t index = 0; index < list.size(); ++index) {
    const Field& wire = list[index];
    attachments.set_in_history(index != newest);
    Message& message = messages.emplace_back(read_message(wire, attachments));
    const bool shows_name = message.role != Role::tool && (message.role != Role::assistant || names_assistants);
    if (const std::string name = wire["name"].text_or_empty(); shows_name && !name.empty()) {
      add_text(message, name + ": ", true);
    }
    // Google's own shape keeps results on the message that made the calls.
    for (const Field& result : wire["tool_responses"].items_or_none()) {
      messages.push_back({.role = Role::tool,
                          .content = JsonResult{to_json_text(result["response"].json())},
                          .tool_name = result["name"].text_or_empty()});
    }
  }
  return messages;
}

/// Returns the member that `type` names in a tool or in a tool choice: `function` or `custom`.
Field typed_member(const Field& wire) {
  const std::string type = wire["type"].present() ? wire["type"].text() : "function";
  if (type != "function" && type != "custom") wire["type"].refuse(R"("function" and "custom")");
  return wire[type];
}

void read_tool(const Field& wire, ToolReader& tools) {
  const Field member = typed_member(wire);
  if (wire["type"].json() == "custom") {
    tools.add_custom(member, member["format"]["grammar"]);
    return;
  }
  Tool& tool = tools.add_function(member);
  // Google's template prints a description that is null, not absent, as Python does.
  if (member.json().contains("description") && !member["description"].present()) tool.description.insert(0, "None");
}

void read_tool_choice(const Field& choice, ToolReader& tools) {
  if (tools.read_mode(choice)) return;
  if (!choice.json().is_object()) choice.refuse(R"("auto", "none", "required", a named tool and allowed_tools)");
  if (choice["type"].json() != "allowed_tools") {
    tools.force(typed_member(choice)["name"]);
    return;
  }
  const Field allowed = choice["allowed_tools"];
  std::set<std::string> names;
  for (const Field& tool : allowed["tools"].items()) names.insert(tools.declared_name(typed_member(tool)["name"]));
  tools.allow_only(names, {}, allowed);
}

template <class Settings>
void read_template_kwargs(const Field& kwargs, Settings& settings) {
  settings.thinking = kwargs["enable_thinking"].boolean(settings.thinking);
  settings.preserve_thinking = kwargs["preserve_thinking"].boolean(settings.preserve_thinking);
}

/// Reads OpenRouter's `reasoning` object.
void read_reasoning_object(const Field& reasoning, Request& request) {
  request.thinking = wants_thought(reasoning["effort"], reasoning["enabled"].boolean(request.thinking));
  if (const Field budget = reasoning["max_tokens"]; budget.present()) {
    request.sampling.reasoning_budget = budget.integer(0, kMaxInt);
  }
}

/// Reads the fields that turn thinking on or off. A field that is read later overrides those before it.
void read_thinking(const Field& body, const Defaults& defaults, Request& request) {
  const bool answer_comes_first =
      std::holds_alternative<Prediction>(request.start) || std::holds_alternative<Fill>(request.start);
  request.thinking = wants_thought(body["reasoning_effort"], defaults.thinking && !answer_comes_first);
  for (const auto& [key, read_object] :
       {std::pair{"reasoning", &read_reasoning_object}, std::pair{"think", &read_thinking_object},
        std::pair{"thinking", &read_thinking_object}}) {
    const Field value = body[key];
    if (value.json().is_object()) {
      read_object(value, request);
    } else {
      request.thinking = value.is_text() ? wants_thought(value, true) : value.boolean(request.thinking);
    }
  }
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

ToolCall read_tool_call(const Field& call) {
  const std::string id = call["id"].text_or_empty();
  if (call["type"].json() == "custom") {
    return {call["custom"]["name"].text(), custom_arguments(call["custom"]["input"].text_view()), id};
  }
  if (call["type"].present() && call["type"].text() != "function") call["type"].refuse(R"("function" and "custom")");
  const Field arguments = call["function"]["arguments"];
  return {call["function"]["name"].text(),
          arguments.json().is_object() ? to_json_text(arguments.json()) : arguments.text_or_empty(), id};
}

WireTools read_tools(const Field& body, Request& request) {
  ToolReader tools(request);
  for (const Field& tool : body["tools"].items_or_none()) read_tool(tool, tools);
  read_tool_choice(body["tool_choice"], tools);
  return tools.finish();
}

std::size_t newest_user_message(const Field& list, std::size_t unfinished) {
  const json& entries = list.json();
  for (std::size_t index = entries.size() - std::min(unfinished, entries.size()); index-- > 0;) {
    const json role = entries[index].is_object() ? entries[index].value("role", json()) : json();
    if (role == "user") return index;
    if (role != "system" && role != "developer" && role != "tool") break;
  }
  return entries.size();
}

bool wants_thought(const Field& effort, bool fallback) {
  if (!effort.present()) return fallback;
  if (std::ranges::find(kEfforts, effort.text()) == kEfforts.end())
    effort.refuse(fmt::format("{}", fmt::join(kEfforts, ", ")));
  return effort.text() != "none";
}

void read_thinking_object(const Field& thinking, Request& request) {
  const std::string type = thinking["type"].text();
  if (type != "enabled" && type != "adaptive" && type != "disabled") {
    thinking["type"].refuse("enabled, adaptive and disabled");
  }
  request.thinking = type != "disabled";
  if (const Field budget = thinking["budget_tokens"]; budget.present()) {
    request.sampling.reasoning_budget = budget.integer(0, kMaxInt);
  }
}

WireTools read_conversation(const Field& body, const Defaults& defaults, Request& request) {
  refuse_if_set(body, {"functions", "function_call"}, "use tools and tool_choice");
  refuse_if_set(body, {"chat_template"}, "write the prompt out for /v1/completions");
  refuse_if_set(body, {"documents", "system", "instructions"}, "put that text into messages");
  request.continue_reply = body["continue_final_message"].boolean(false);
  request.open_reply = body["add_generation_prompt"].boolean(!request.continue_reply);
  if (request.continue_reply && request.open_reply) {
    body["add_generation_prompt"].reject("cannot hold together with continue_final_message; set it to false");
  }
  request.prompt = read_messages(body["messages"], defaults, request.continue_reply);
  request.parallel_calls = body["parallel_tool_calls"].boolean(true);
  request.inline_thought = defaults.inline_thought;
  read_thinking(body, defaults, request);
  return read_tools(body, request);
}

void apply_template_kwargs(const std::string& json, std::string_view source, Defaults& defaults) {
  const Field kwargs = Field::from_user(json, source);
  for (const auto& [key, value] : kwargs.members()) {
    if (key != "enable_thinking" && key != "preserve_thinking") {
      value.reject("is unknown to the chat template; use enable_thinking or preserve_thinking");
    }
  }
  read_template_kwargs(kwargs, defaults);
}

}  // namespace fresco::protocol
