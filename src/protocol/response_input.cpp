#include "protocol/response_input.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "protocol/attachments.h"
#include "protocol/conversation.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;
using Content = decltype(Message::content);

/// Adds one entry of a list of tools, and returns the names of the functions that it holds.
std::vector<std::string> read_tool(const Field& wire, ToolReader& tools, const std::string& space = {}) {
  const std::string type = wire["type"].text();
  if (type == "function") return {tools.add_function(wire, "parameters", space).name};
  if (type == "custom") return {tools.add_custom(wire, wire["format"], space).name};
  if (type == "tool_search" && wire["execution"].json() == "client") return {tools.add_search(wire).name};
  if (type != "namespace") {
    tools.add_hosted(wire);
    return {};
  }
  if (!space.empty()) wire["type"].refuse("function and custom tools in a namespace");
  std::vector<std::string> names;
  for (const Field& member : wire["tools"].items()) {
    std::ranges::move(read_tool(member, tools, wire["name"].text()), std::back_inserter(names));
  }
  return names;
}

void read_offered_tools(const Field& list, ToolReader& tools) {
  for (const Field& wire : list.items_or_none()) {
    read_tool(wire, tools);
    if (wire["type"].json() != "namespace") continue;
    tools.describe_namespace(wire["name"].text(), wire["description"].text_or_empty());
  }
}

void read_allowed_tools(const Field& choice, ToolReader& tools) {
  std::set<std::string> names;
  std::set<std::string> spaces;
  for (const Field& wire : choice["tools"].items()) {
    const std::string type = wire["type"].text();
    if (type == "namespace") spaces.insert(wire["name"].text());
    if (type != "function" && type != "custom") continue;
    names.insert(tools.declared_name(wire["name"], wire["namespace"].text_or_empty()));
  }
  tools.allow_only(names, spaces, choice);
}

void read_tool_choice(const Field& choice, ToolReader& tools) {
  if (tools.read_mode(choice)) return;
  const json type = choice.json().is_object() ? choice["type"].json() : json();
  if (type == "allowed_tools") {
    read_allowed_tools(choice, tools);
  } else if (type == "function" || type == "custom") {
    tools.force(choice["name"], choice["namespace"].text_or_empty());
  } else {
    choice.refuse(R"("auto", "none", "required", a named function or custom tool, and allowed_tools)");
  }
}

/// Returns an item's members, without those that are only bookkeeping.
json substance_of(const Field& item) {
  json members = item.json();
  for (const char* key : {"type", "id", "call_id", "status", "execution"}) members.erase(key);
  return members;
}

/// Turns each input item into a message. The messages of one model turn are joined when the prompt is written.
class InputReader {
 public:
  InputReader(const Defaults& defaults, Request& request, ToolReader& tools)
      : attachments_(defaults),
        request_(request),
        messages_(std::get<std::vector<Message>>(request.prompt)),
        tools_(tools) {}

  void read(const Field& input) {
    const std::vector<Field> items = input.items();
    const std::size_t newest = newest_user_message(input);
    for (std::size_t index = 0; index < items.size(); ++index) {
      attachments_.set_in_history(index != newest);
      add(items[index], index + 1 == items.size());
    }
  }

 private:
  void add(const Field& item, bool is_last) {
    const std::string type = item["type"].present() ? item["type"].text() : "message";
    if (type == "message") {
      add_message(item);
    } else if (type == "reasoning") {
      add_thought(item);
    } else if (type == "function_call") {
      add_call(item, item["arguments"].text());
    } else if (type == "custom_tool_call") {
      add_call(item, custom_arguments(item["input"].text_view()));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      add_result(item, read_content(item["output"]));
    } else if (type == "tool_search_output") {
      add_found_tools(item);
    } else if (type == "additional_tools") {
      read_offered_tools(item["tools"], tools_);
    } else if (type == "item_reference") {
      item.reject("is a reference, and fresco stores no responses; send the whole conversation in input");
    } else {
      add_other_item(item, type, is_last);
    }
  }

  void add_message(const Field& item) {
    const Role role = read_role(item["role"]);
    if (role == Role::tool) item["role"].refuse("system, developer, user and assistant");
    messages_.push_back({role, read_content(item["content"])});
  }

  void add_thought(const Field& item) {
    for (const Field& part : item[item["content"].json().empty() ? "summary" : "content"].items_or_none()) {
      messages_.push_back({.role = Role::assistant, .reasoning = part["text"].text()});
    }
  }

  void add_call(const Field& item, std::string arguments) {
    const std::string name = flat_name(item["namespace"].text_or_empty(), item["name"].text_view());
    messages_.push_back({.role = Role::assistant, .calls = {{name, std::move(arguments), item["call_id"].text()}}});
  }

  void add_result(const Field& item, Content content) {
    messages_.push_back({.role = Role::tool,
                         .content = std::move(content),
                         .call_id = item["call_id"].text_or_empty(),
                         .tool_name = item["name"].text_or_empty()});
  }

  /// Adds the result of a tool search. The tools that it found are declared after it.
  void add_found_tools(const Field& item) {
    const std::size_t known = request_.tools.size();
    std::vector<std::string> names;
    std::string about;
    for (const Field& wire : item["tools"].items()) {
      std::ranges::move(read_tool(wire, tools_), std::back_inserter(names));
      if (wire["type"].json() == "namespace") about += "\n" + wire["description"].text_or_empty();
    }
    for (Tool& tool : std::span(request_.tools).subspan(known)) tool.deferred = true;
    add_result(item, fmt::format("Found these tools: {}{}", fmt::join(names, ", "), about));
    messages_.back().loaded_tools = std::move(names);
  }

  /// A conversation that moves to fresco may hold calls of another server's hosted tools. The model sees them as
  /// ordinary calls and results.
  void add_other_item(const Field& item, const std::string& type, bool is_last) {
    if (type.ends_with("_call")) {
      add_hosted_call(item, type.substr(0, type.rfind("_call")));
    } else if (type.ends_with("_output")) {
      const Field output = item["output"];
      const bool is_screenshot = output.json().is_object() && output["image_url"].present();
      add_result(item, is_screenshot ? Content(std::vector{attachments_.image(output["image_url"])})
                                     : JsonResult{readable_json(substance_of(item))});
    } else if (is_last && type != "mcp_approval_response") {
      item["type"].refuse("messages, reasoning, and calls and outputs of tools as the last item");
    } else if (item["encrypted_content"].present()) {
      const Part line = attachments_.unreadable(item, fmt::format("an encrypted item of the type {:.64}", type));
      messages_.push_back({.role = Role::user, .content = std::vector{line}});
    } else {
      messages_.push_back({.role = Role::tool,
                           .content = JsonResult{readable_json(substance_of(item))},
                           .call_id = type,
                           .tool_name = type});
    }
  }

  /// A call that the client ran has its output in a later item. A call that a server ran holds its own output.
  void add_hosted_call(const Field& item, const std::string& tool) {
    json arguments = substance_of(item);
    json outcome{{"status", item["status"].json()}};
    for (const char* key : {"output", "outputs", "result", "results", "error"}) {
      if (item[key].present()) outcome[key] = item[key].json();
      arguments.erase(key);
    }
    if (tool == "tool_search") arguments = item["arguments"].json();
    const bool has_later_output = item["call_id"].present() || tool == "tool_search";
    const std::string id = has_later_output ? item["call_id"].text_or_empty() : item.path();
    messages_.push_back({.role = Role::assistant, .calls = {{tool, readable_json(arguments), id}}});
    if (has_later_output) return;

    const bool is_picture = tool == "image_generation" && item["result"].present();
    messages_.push_back({.role = Role::tool,
                         .content = is_picture ? Content(std::vector{attachments_.base64_image(item["result"])})
                                               : JsonResult{readable_json(outcome)},
                         .call_id = id});
  }

  Content read_content(const Field& content) {
    if (!content.is_list()) return content.text();
    std::vector<Part> parts;
    for (const Field& part : content.items()) parts.push_back(read_part(part));
    return parts;
  }

  Part read_part(const Field& part) {
    const std::string type = part["type"].text();
    if (type == "input_text" || type == "output_text" || type == "text") return part["text"].text();
    if (type == "refusal") return part[type].text();
    if (type == "input_file") return attachments_.file(part);
    if (type != "input_image")
      return attachments_.other(part, "input_text, output_text, input_image and input_file parts");
    if (part["file_id"].present()) return attachments_.unreadable(part["file_id"], "a file that is stored elsewhere");
    return attachments_.image(part["image_url"], part["detail"]);
  }

  Attachments attachments_;
  Request& request_;
  std::vector<Message>& messages_;
  ToolReader& tools_;
};

}  // namespace

WireTools read_response_input(const Field& body, const Defaults& defaults, Request& request) {
  auto& messages = request.prompt.emplace<std::vector<Message>>();
  if (std::string instructions = body["instructions"].text_or_empty(); !instructions.empty()) {
    messages.push_back({.role = Role::system, .content = std::move(instructions)});
  }
  ToolReader tools(request);
  read_offered_tools(body["tools"], tools);

  const Field input = body["input"];
  if (input.is_text()) {
    messages.push_back({.role = Role::user, .content = input.text()});
  } else if (input.is_list() && !input.json().empty()) {
    InputReader(defaults, request, tools).read(input);
  } else {
    input.refuse("a string, or a list of at least one item");
  }
  read_tool_choice(body["tool_choice"], tools);
  request.parallel_calls = body["parallel_tool_calls"].boolean(true);
  return tools.finish();
}

}  // namespace fresco::protocol
