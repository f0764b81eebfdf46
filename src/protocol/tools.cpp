#include "protocol/tools.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace fresco::protocol {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxNameBytes = 256;
constexpr const char* kCustomInput = "input";
constexpr std::string_view kNamespaceEnd = "__";

std::string read_schema(const Field& schema) {
  if (!schema.present()) return {};
  if (!schema.json().is_object()) schema.refuse("a JSON schema, as an object");
  return to_json_text(schema.json());
}

Tool read_tool(const Field& wire, const char* schema_key) {
  const Field response = wire["response"].present() ? wire["response"] : wire["output_schema"];
  Tool tool{.description = wire["description"].text_or_empty(),
            .parameters = read_schema(wire[schema_key]),
            .response = read_schema(response),
            .strict = wire["strict"].boolean(false),
            .deferred = wire["defer_loading"].boolean(false)};
  for (const Field& example : wire["input_examples"].items_or_none()) {
    tool.description += "\nExample: " + to_json_text(example.json());
  }
  return tool;
}

}  // namespace

WireTool wire_tool_of(const ToolCall& call, const WireTools& tools) {
  const auto found = tools.find(call.name);
  return found != tools.end() ? found->second : WireTool{.name = call.name};
}

std::string flat_name(std::string_view space, std::string_view name) {
  const bool needs_separator = !space.empty() && !space.ends_with(kNamespaceEnd);
  return fmt::format("{}{}{}", space, needs_separator ? kNamespaceEnd : "", name);
}

std::string custom_arguments(std::string_view input) { return to_json_text({{kCustomInput, input}}); }

// Arguments of any other shape are passed on whole, so that the client can correct the model.
std::string custom_input(const ToolCall& call) {
  const json arguments = parse_json(call.arguments, "a call's arguments");
  const json input = arguments.value(kCustomInput, json());
  return input.is_string() && arguments.size() == 1 ? input.get<std::string>() : call.arguments;
}

Tool& ToolReader::add_function(const Field& function, const char* schema_key, const std::string& space) {
  return add(function["name"], {WireTool::Kind::function, function["name"].text(), space},
             read_tool(function, schema_key));
}

Tool& ToolReader::add_custom(const Field& custom, const Field& grammar, const std::string& space) {
  Tool tool = read_tool(custom, "parameters");
  tool.parameters = to_json_text({{"type", "object"},
                                  {"properties", {{kCustomInput, {{"type", "string"}}}}},
                                  {"required", json::array({kCustomInput})}});
  if (const Field definition = grammar["definition"]; definition.present()) {
    tool.description += "\nThe input follows this grammar:\n" + definition.text();
  }
  return add(custom["name"], {WireTool::Kind::custom, custom["name"].text(), space}, std::move(tool));
}

Tool& ToolReader::add_search(const Field& search) {
  return add(search["type"], {WireTool::Kind::search, search["type"].text()}, read_tool(search, "parameters"));
}

Tool& ToolReader::add(const Field& name, WireTool wire, Tool tool) {
  tool.name = flat_name(wire.space, wire.name);
  if (wire.name.empty() || tool.name.size() > kMaxNameBytes ||
      tool.name.find_first_of(" \t\r\n{(") != std::string::npos) {
    name.refuse(fmt::format("names of 1 to {} bytes without white space, {{ or (", kMaxNameBytes));
  }
  const auto [entry, is_new] = wire_tools_.try_emplace(tool.name, wire);
  if (!is_new && (entry->second.space != wire.space || entry->second.kind != wire.kind)) {
    name.reject(fmt::format("gives a second tool the name {}; rename one of them", tool.name));
  }
  return request_.tools.emplace_back(std::move(tool));
}

void ToolReader::add_hosted(const Field& tool) {
  if (!first_hosted_) first_hosted_ = tool;
  const std::string type = tool["type"].text();
  if (type.starts_with("tool_search")) {
    has_hosted_search_ = true;
    return;
  }
  const Field label = tool["name"].present() ? tool["name"] : tool["server_label"];
  hosted_names_.insert(label.present() ? label.text() : type);
}

void ToolReader::describe_namespace(const std::string& space, std::string_view description) {
  if (!description.empty()) namespaces_.emplace(space, description);
}

bool ToolReader::read_mode(const Field& choice) {
  if (choice.json() == "none") forbid_all();
  request_.tool_choice.required = choice.json() == "required";
  return !choice.present() || choice.json() == "auto" || choice.json() == "none" || request_.tool_choice.required;
}

void ToolReader::force(const Field& name, const std::string& space) {
  request_.tool_choice.name = declared_name(name, space);
}

std::string ToolReader::declared_name(const Field& name, const std::string& space) const {
  std::string flat = flat_name(space, name.text());
  if (wire_tools_.contains(flat)) return flat;
  if (hosted_names_.contains(flat)) name.reject("names a hosted tool, which fresco cannot run; offer a function");
  name.refuse("only names that are in tools");
}

void ToolReader::allow_only(const std::set<std::string>& names, const std::set<std::string>& spaces,
                            const Field& choice) {
  for (const auto& [name, wire] : wire_tools_) set_allowed(name, names.contains(name) || spaces.contains(wire.space));
  if (forbidden_.size() == wire_tools_.size() && !choice["tools"].json().empty()) {
    choice["tools"].reject("allows no function or custom tool that is in tools; name one");
  }
  if (!read_mode(choice["mode"])) choice["mode"].refuse(R"("auto" and "required")");
}

void ToolReader::set_allowed(const std::string& name, bool allowed) {
  if (allowed) {
    forbidden_.erase(name);
  } else {
    forbidden_.insert(name);
  }
}

void ToolReader::forbid_all() { wants_no_call_ = true; }

WireTools ToolReader::finish() {
  if (wants_no_call_) {
    request_.tools.clear();
    return {};
  }
  // With only hosted tools, the model would answer from memory, and the client would show that as a tool's finding.
  if (first_hosted_ && request_.tools.empty()) {
    (*first_hosted_)["type"].reject(
        fmt::format("is {:.64}, a hosted tool that fresco cannot run, and there is no other; offer a function",
                    (*first_hosted_)["type"].text()));
  }
  // Only a search that the client runs can load a deferred tool.
  const bool can_load = !has_hosted_search_ && !std::ranges::all_of(request_.tools, &Tool::deferred);
  for (Tool& tool : request_.tools) {
    tool.allowed = !forbidden_.contains(tool.name);
    if (!can_load || tool.name == request_.tool_choice.name) tool.deferred = false;
  }
  add_note_to_system_message();
  return std::move(wire_tools_);
}

void ToolReader::add_note_to_system_message() {
  std::string note;
  for (const auto& [space, description] : namespaces_) {
    note += fmt::format("\n\nTools whose names start with {}: {}", flat_name(space, ""), description);
  }
  if (!hosted_names_.empty())
    note += fmt::format("\n\nThese tools are not available: {}.", fmt::join(hosted_names_, ", "));
  if (note.empty()) return;

  auto& messages = std::get<std::vector<Message>>(request_.prompt);
  if (messages.empty() || (messages.front().role != Role::system && messages.front().role != Role::developer)) {
    messages.insert(messages.begin(), {.role = Role::system});
  }
  if (auto* parts = std::get_if<std::vector<Part>>(&messages.front().content)) {
    parts->emplace_back(std::move(note));
  } else {
    std::get<std::string>(messages.front().content) += note;
  }
}

}  // namespace fresco::protocol
