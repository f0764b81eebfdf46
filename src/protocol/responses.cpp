// POST /v1/responses
#include <nlohmann/json.hpp>

#include "protocol/common_fields.h"
#include "protocol/conversation.h"
#include "protocol/image_parts.h"
#include "protocol/response_writer.h"

namespace fresco::protocol {
namespace {

using nlohmann::json;

constexpr std::string_view kNothingIsStored = "fresco stores no responses; send the whole conversation in input";

/// Joins the items of one turn of the model, which come apart here, into one message.
class InputReader {
 public:
  InputReader(const Defaults& defaults, std::vector<Message>& messages) : images_(defaults), messages_(messages) {}

  void add(const Field& item) {
    const std::string type = item["type"].present() ? item["type"].text() : "message";
    if (type == "message") {
      add_message(item);
    } else if (type == "reasoning") {
      std::string thought;
      for (const Field& part : item[item["content"].json().empty() ? "summary" : "content"].items_or_none())
        thought += part["text"].text();
      if (!thought.empty()) messages_.push_back({.role = Role::assistant, .reasoning = std::move(thought)});
    } else if (type == "function_call" || type == "custom_tool_call") {
      std::string arguments =
          type == "function_call" ? item["arguments"].text() : to_json_text({{kCustomInput, item["input"].text()}});
      if (messages_.empty() || messages_.back().role != Role::assistant) messages_.push_back({.role = Role::assistant});
      messages_.back().calls.push_back({item["name"].text(), std::move(arguments), item["call_id"].text()});
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      messages_.push_back(
          {.role = Role::tool, .content = read_content(item["output"]), .call_id = item["call_id"].text()});
    } else if (type == "item_reference") {
      item.reject("is a reference, and " + std::string(kNothingIsStored));
    } else {
      item["type"].refuse("message, reasoning, and the calls and outputs of function and custom tools");
    }
  }

 private:
  using Content = decltype(Message::content);

  void add_message(const Field& item) {
    const Role role = read_role(item["role"]);
    if (role == Role::tool) item["role"].refuse("system, developer, user and assistant");
    const auto is_only_thought = [](const Message& last) {
      const auto* text = std::get_if<std::string>(&last.content);
      return last.role == Role::assistant && last.calls.empty() && text != nullptr && text->empty();
    };
    if (role != Role::assistant || messages_.empty() || !is_only_thought(messages_.back())) messages_.push_back({role});
    messages_.back().content = read_content(item["content"]);
  }

  Content read_content(const Field& content) {
    if (!content.is_list()) return content.text();
    std::vector<Part> parts;
    for (const Field& part : content.items()) {
      const std::string type = part["type"].text();
      if (type == "input_text" || type == "output_text" || type == "refusal") {
        parts.emplace_back(part[type == "refusal" ? type : "text"].text());
      } else if (type == "input_image") {
        refuse_if_set(part, {"file_id"}, "fresco stores no files; use image_url");
        parts.emplace_back(images_.read(part["image_url"], part["detail"]));
      } else {
        part["type"].refuse("input_text, output_text and input_image parts: the model takes no audio or files");
      }
    }
    return parts;
  }

  ImageParts images_;
  std::vector<Message>& messages_;
};

std::vector<Message> read_input(const Field& body, const Defaults& defaults) {
  std::vector<Message> messages;
  if (std::string instructions = body["instructions"].text_or_empty(); !instructions.empty())
    messages.push_back({.role = Role::system, .content = std::move(instructions)});
  const Field input = body["input"];
  if (input.is_text()) {
    messages.push_back({.role = Role::user, .content = input.text()});
    return messages;
  }
  if (!input.is_list() || input.json().empty()) input.refuse("a string, or a list of at least one item");
  InputReader reader(defaults, messages);
  for (const Field& item : input.items()) reader.add(item);
  return messages;
}

/// Returns the names of the custom tools. The model is not told of those that a server would have to run.
std::set<std::string> read_tools(const Field& body, Request& request) {
  std::set<std::string> custom;
  for (const Field& wire : body["tools"].items_or_none()) {
    const std::string type = wire["type"].text();
    if (type != "function" && type != "custom") continue;
    Tool& tool = request.tools.emplace_back(read_function(wire));
    if (type == "function") continue;
    custom.insert(tool.name);
    tool.parameters = to_json_text({{"type", "object"},
                                    {"properties", {{kCustomInput, {{"type", "string"}}}}},
                                    {"required", json::array({kCustomInput})}});
    if (const Field grammar = wire["format"]["definition"]; grammar.present())
      tool.description += "\nThe input follows this grammar:\n" + grammar.text();
  }
  if (const Field choice = body["tool_choice"]; !read_tool_mode(choice, request)) {
    if (!choice.json().is_object() || !choice["name"].present())
      choice.refuse(R"("auto", "none", "required" and a named function or custom tool)");
    force_tool(choice["name"], request);
  }
  request.parallel_calls = body["parallel_tool_calls"].boolean(true);
  return custom;
}

std::optional<Constraint> read_format(const Field& format) {
  const std::string type = format.present() ? format["type"].text() : "text";
  if (type == "json_schema") return schema_constraint(format["schema"]);
  if (type == "json_object") return any_object_constraint(format);
  if (type != "text") format["type"].refuse("text, json_object and json_schema");
  return {};
}

void refuse_unsupported(const Field& body) {
  refuse_if_set(body, {"previous_response_id", "conversation", "prompt", "store", "background"}, kNothingIsStored);
  refuse_if_set(body, {"context_management"}, "shorten the input in the client");
  refuse_chat_extensions(body);
  body["truncation"].expect("disabled");
  constexpr std::string_view kNoLogprobs = "asks for log-probabilities; use /v1/chat/completions";
  if (body["top_logprobs"].integer(0, kMaxAlternatives, 0) > 0) body["top_logprobs"].reject(kNoLogprobs);
  for (const Field& extra : body["include"].items_or_none()) {
    if (extra.text() == "message.output_text.logprobs") extra.reject(kNoLogprobs);
  }
}

}  // namespace

Call parse_response(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_unsupported(fields);
  Request request{.prompt = read_input(fields, defaults),
                  .constraint = read_format(fields["text"]["format"]),
                  .thinking = wants_thought(fields["reasoning"]["effort"], defaults.thinking),
                  .preserve_thinking = defaults.preserve_thinking,
                  .sampling = read_sampling(fields, defaults, fields["max_output_tokens"], fields["stop"])};
  std::set<std::string> custom_tools = read_tools(fields, request);
  return {.request = std::move(request),
          .stream = fields["stream"].boolean(false),
          .writer = make_response_writer(fields, defaults.model, std::move(custom_tools))};
}

}  // namespace fresco::protocol
