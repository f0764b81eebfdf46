#include "protocol/message_blocks.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "protocol/attachments.h"
#include "protocol/conversation.h"

namespace fresco::protocol {
namespace {

/// Claude Code starts its system text with this header. The header's value changes from request to request, and would
/// defeat the prefix cache.
constexpr std::string_view kBillingBlock = "x-anthropic-billing-header:";

std::string read_system(const Field& system) {
  if (!system.is_list()) return system.text_or_empty();
  std::string text;
  for (const Field& block : system.items()) {
    block["type"].expect("text");
    std::string_view more = block["text"].text_view();
    if (more.starts_with(kBillingBlock)) more.remove_prefix(std::min(more.find('\n'), more.size()));
    if (!more.empty()) text.append(text.empty() ? "" : "\n\n").append(more);
  }
  return text;
}

std::vector<Part>& parts_of(Message& message) { return std::get<std::vector<Part>>(message.content); }

Message empty_message(Role role) { return {.role = role, .content = std::vector<Part>()}; }

bool has_results(const Field& wire) {
  if (!wire["content"].is_list()) return false;
  return std::ranges::any_of(wire["content"].items(),
                             [](const Field& block) { return block["type"].json() == "tool_result"; });
}

class BlockReader {
 public:
  BlockReader(const Defaults& defaults, ToolReader& tools) : attachments_(defaults), tools_(tools) {}

  std::vector<Message> read(const Field& body) && {
    if (std::string system = read_system(body["system"]); !system.empty()) {
      messages_.push_back({.role = Role::system, .content = std::move(system)});
    }
    const std::vector<Field> list = body["messages"].items();
    if (list.empty()) body["messages"].refuse("a list of at least one message");
    const auto is_users = [](const Field& wire) { return wire["role"].json() == "user"; };
    const auto last_user = std::ranges::find_if(list.rbegin(), list.rend(), is_users);
    const std::size_t newest = newest_user_message(body["messages"], list.back()["role"].json() == "assistant" ? 1 : 0);

    for (std::size_t index = 0; index < list.size(); ++index) {
      const Field& wire = list[index];
      const bool precedes_user = std::cmp_less(index + 1, list.rend() - last_user);
      if (precedes_user && wire["clear_at"].json() == "next_user_message") continue;
      // An agent puts the file that a tool has read beside that tool's result.
      attachments_.set_in_history(index != newest || has_results(wire));
      add_message(wire);
    }
    return std::move(messages_);
  }

 private:
  void add_message(const Field& wire) {
    const Role role = read_role(wire["role"]);
    if (role == Role::tool) wire["role"].refuse("user, assistant and system");
    const Field content = wire["content"];
    if (!content.is_list()) {
      messages_.push_back({role, content.text()});
    } else if (role == Role::assistant) {
      add_assistant_blocks(content);
    } else {
      add_other_blocks(role, content);
    }
  }

  /// An assistant's content also holds the results of tools that Anthropic ran. Each becomes a tool message of its own.
  void add_assistant_blocks(const Field& content) {
    messages_.push_back(empty_message(Role::assistant));
    for (const Field& block : content.items()) {
      const std::string type = block["type"].text();
      if (type.ends_with("_tool_result")) {
        messages_.push_back({.role = Role::tool,
                             .content = JsonResult{readable_json(block["content"].json())},
                             .call_id = block["tool_use_id"].text()});
        continue;
      }
      // Each thought gets its own message, so that the prompt puts a gap between consecutive thoughts.
      if (messages_.back().role != Role::assistant || type == "thinking")
        messages_.push_back(empty_message(Role::assistant));
      Message& message = messages_.back();
      if (type == "thinking") {
        message.reasoning = block["thinking"].text_or_empty();
      } else if (type == "tool_use" || type.ends_with("_tool_use")) {
        if (!block["input"].json().is_object()) block["input"].refuse("an object");
        message.calls.push_back({block["name"].text(), to_json_text(block["input"].json()), block["id"].text()});
      } else if (type != "redacted_thinking") {
        add_block(block, message);
      }
    }
  }

  /// Each tool result becomes a message of its own, placed before the message with the other blocks.
  void add_other_blocks(Role role, const Field& content) {
    Message message = empty_message(role);
    for (const Field& block : content.items()) {
      if (block["type"].text() == "tool_result") {
        messages_.push_back(read_result(block));
      } else {
        add_block(block, message);
      }
    }
    const bool is_empty_turn = role == Role::user && content.json().empty();
    if (!parts_of(message).empty() || is_empty_turn) messages_.push_back(std::move(message));
  }

  Message read_result(const Field& block) {
    Message result = empty_message(Role::tool);
    result.call_id = block["tool_use_id"].text();
    if (block["is_error"].boolean(false)) parts_of(result).emplace_back("Error: ");
    add_content(block["content"], result);
    return result;
  }

  void add_content(const Field& content, Message& message) {
    if (!content.is_list()) {
      parts_of(message).emplace_back(content.text_or_empty());
      return;
    }
    for (const Field& block : content.items()) add_block(block, message);
  }

  void add_block(const Field& block, Message& message) {
    const std::string type = block["type"].text();
    if (type == "text") {
      parts_of(message).emplace_back(block["text"].text());
    } else if (type == "image") {
      parts_of(message).push_back(read_image(block["source"]));
    } else if (type == "document") {
      add_labels(block, {"title", "context"}, message);
      add_document(block, message);
    } else if (type == "search_result") {
      add_labels(block, {"title", "source"}, message);
      add_content(block["content"], message);
    } else if (type == "compaction") {
      add_content(block["content"], message);
    } else if (type == "tool_reference") {
      load_tool(block["tool_name"].text(), message);
    } else if (type == "tool_addition") {
      load_tool(block["tool"]["name"].text(), message);
    } else if (type == "tool_removal") {
      remove_tool(block["tool"]["name"].text(), message);
    } else {
      parts_of(message).push_back(attachments_.other(
          block, "text, image, document, search_result, thinking, tool_use and tool_result blocks, in their places"));
    }
  }

  Part read_image(const Field& source) {
    const std::string type = source["type"].text();
    if (type == "base64") return attachments_.base64_image(source["data"]);
    if (type == "url") return attachments_.image(source["url"]);
    return attachments_.unreadable(source, "an image that is stored elsewhere");
  }

  static void add_labels(const Field& block, std::initializer_list<const char*> keys, Message& message) {
    for (const char* key : keys) {
      if (block[key].present()) parts_of(message).emplace_back(fmt::format("{}: {}\n", key, block[key].text_view()));
    }
  }

  void add_document(const Field& block, Message& message) {
    const Field source = block["source"];
    const std::string type = source["type"].text();
    if (type == "text") {
      parts_of(message).emplace_back(source["data"].text());
    } else if (type == "content") {
      add_content(source["content"], message);
    } else if (type == "base64") {
      const std::string media_type = source["media_type"].text_or_empty();
      parts_of(message).push_back(attachments_.base64_file(block, media_type, source["data"].text_view()));
    } else {
      parts_of(message).push_back(attachments_.unreadable(block, "a document that is stored elsewhere"));
    }
  }

  void load_tool(const std::string& name, Message& message) {
    tools_.set_allowed(name, true);
    parts_of(message).emplace_back(fmt::format("The tool {} can now be called.", name));
    message.loaded_tools.push_back(name);
  }

  void remove_tool(const std::string& name, Message& message) {
    tools_.set_allowed(name, false);
    parts_of(message).emplace_back(fmt::format("The tool {} can no longer be called.", name));
  }

  Attachments attachments_;
  ToolReader& tools_;
  std::vector<Message> messages_;
};

}  // namespace

std::vector<Message> read_message_blocks(const Field& body, const Defaults& defaults, ToolReader& tools) {
  return BlockReader(defaults, tools).read(body);
}

}  // namespace fresco::protocol
