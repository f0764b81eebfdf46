// POST /v1/messages, which is Anthropic's.
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>

#include "protocol/canvas_fields.h"
#include "protocol/common_fields.h"
#include "protocol/conversation.h"
#include "protocol/message_blocks.h"
#include "protocol/message_writer.h"

namespace fresco::protocol {
namespace {

// A tool with a type of its own has a schema that only Anthropic's models know.
void read_tools(const Field& list, ToolReader& tools) {
  for (const Field& tool : list.items_or_none()) {
    if (!tool["type"].present() || tool["type"].text() == "custom") {
      tools.add_function(tool, "input_schema");
    } else {
      tools.add_hosted(tool);
    }
  }
}

void read_tool_choice(const Field& choice, ToolReader& tools, Request& request) {
  const std::string type = choice.present() ? choice["type"].text() : "auto";
  if (type == "tool") {
    tools.force(choice["name"]);
  } else if (type == "any") {
    request.tool_choice.required = true;
  } else if (type == "none") {
    tools.forbid_all();
  } else if (type != "auto") {
    choice["type"].refuse("auto, any, tool and none");
  }
  request.parallel_calls = !choice["disable_parallel_tool_use"].boolean(false);
}

/// Clears the thoughts of all but the last `turns` turns that have any. A turn is all that the model wrote between two
/// user messages.
void keep_last_thoughts(int turns, std::vector<Message>& messages) {
  bool turn_has_thought = false;
  for (Message& message : std::views::reverse(messages)) {
    if (message.role == Role::user && std::exchange(turn_has_thought, false)) turns -= 1;
    turn_has_thought |= !message.reasoning.empty();
    if (turns <= 0) message.reasoning.clear();
  }
}

/// The only context edit that fresco supports is `clear_thinking`, which says which earlier thoughts to keep.
void read_context_management(const Field& management, Request& request) {
  for (const Field& edit : management["edits"].items_or_none()) {
    if (!edit["type"].text().starts_with("clear_thinking_")) {
      edit["type"].refuse("only clear_thinking edits; shorten the messages in the client");
    }
    request.preserve_all_thinking = true;
    const Field keep = edit["keep"];
    if (keep.json() == "all" || keep["type"].json() == "all") continue;
    keep["type"].expect("thinking_turns");
    const int turns = keep["value"].integer(1, std::numeric_limits<int>::max(), 1);
    keep_last_thoughts(turns, std::get<std::vector<Message>>(request.prompt));
  }
}

Request read_request(const Field& body, const Defaults& defaults, Sampling sampling) {
  refuse_if_set(body, {"mcp_servers", "container"}, "fresco runs no tools; offer them in tools");
  Request request{.start = read_start(body),
                  .thinking = false,
                  .preserve_thinking = defaults.preserve_thinking,
                  .sampling = std::move(sampling)};
  read_tenant(body, defaults, request);
  if (body["thinking"].present()) read_thinking_object(body["thinking"], request);

  ToolReader tools(request);
  read_tools(body["tools"], tools);
  const auto& messages = request.prompt.emplace<std::vector<Message>>(read_message_blocks(body, defaults, tools));
  request.continue_reply = !messages.empty() && messages.back().role == Role::assistant;
  read_tool_choice(body["tool_choice"], tools, request);
  tools.finish();
  read_context_management(body["context_management"], request);

  for (const Field& format : {body["output_format"], body["output_config"]["format"]}) {
    format["type"].expect("json_schema");
    if (format.present()) request.constraint = schema_constraint(format);
  }
  return request;
}

}  // namespace

Request parse_message_prompt(std::string body, const Defaults& defaults) {
  return read_request(parse_body(std::move(body)), defaults, {});
}

Call parse_message(std::string body, const Defaults& defaults) {
  const Field fields = parse_body(std::move(body));
  refuse_chat_extensions(fields);
  Sampling sampling = read_sampling(fields, defaults, fields["max_tokens"], fields["stop_sequences"]);
  Call call{.request = read_request(fields, defaults, std::move(sampling)), .stream = fields["stream"].boolean(false)};
  call.writer = make_message_writer(replying_as(call.request, defaults).model);
  return call;
}

}  // namespace fresco::protocol
