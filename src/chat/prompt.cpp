// Two departures from the template make the prompt hold what the model really wrote: an assistant's text goes before
// its calls and leaves the turn open, and an assistant message after a result does not open a second turn.
#include "chat/prompt.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "chat/prompt_writer.h"
#include "chat/tool_format.h"

namespace fresco {
namespace {

std::string_view turn_name(Role role) {
  switch (role) {
    case Role::system:
      return "system";
    case Role::developer:
      return "developer";
    case Role::assistant:
      return "model";
    case Role::user:
    case Role::tool:
      break;
  }
  return "user";
}

/// Clients send earlier replies back as text, sometimes with the thought still in them.
std::string without_thoughts(std::string_view text) {
  std::string kept;
  while (true) {
    const std::size_t close = text.find(kCloseChannel);
    const std::string_view part = text.substr(0, close);
    kept += part.substr(0, part.find(kOpenChannel));
    if (close == std::string_view::npos) return kept;
    text.remove_prefix(close + kCloseChannel.size());
  }
}

class ChatWriter {
 public:
  ChatWriter(PromptWriter& out, const Request& request, ChatFormat format)
      : out_(out), markers_(out.markers), request_(request), format_(format) {}

  /// Returns the images that it gave a place.
  std::vector<const Image*> write(std::span<const Message> messages) {
    if (messages.empty()) fail(ErrorKind::invalid, "the conversation is empty; give at least one message");
    out_ << markers_.bos;
    const bool has_system = messages.front().role == Role::system || messages.front().role == Role::developer;
    if (has_system || request_.thinking || !request_.tools.empty() || request_.constraint) {
      write_system_turn(has_system ? &messages.front() : nullptr);
    }
    const auto last_user = std::ranges::find(messages.rbegin(), messages.rend(), Role::user, &Message::role);
    for (auto message = messages.begin() + (has_system ? 1 : 0); message != messages.end(); ++message) {
      if (message->role == Role::tool) {
        write_tool_message(*message);
      } else if (message->role == Role::assistant) {
        write_assistant_message(*message, message >= last_user.base());
      } else {
        end_model_turn();
        out_ << markers_.open_turn << turn_name(message->role) << "\n";
        write_content(*message);
        out_ << markers_.close_turn << "\n";
      }
    }
    open_reply();
    return images_;
  }

 private:
  /// What the model's open turn ends with.
  enum class Turn : std::uint8_t { closed, text, calls, results };

  void write_system_turn(const Message* message) {
    out_ << markers_.open_turn << "system\n";
    if (request_.thinking) out_ << markers_.think << "\n";
    if (message != nullptr) write_content(*message, " ");
    if (const auto& constraint = request_.constraint) {
      out_ << (message != nullptr ? "\n\n" : "")
           << (constraint->kind == Constraint::Kind::regex ? "Answer only with text that matches this regex:\n"
                                                           : "Answer only with JSON that fits this schema:\n")
           << trim(constraint->text);
    }
    for (const Tool& tool : request_.tools) write_declaration(out_, tool);
    out_ << markers_.close_turn << "\n";
  }

  void write_assistant_message(const Message& message, bool after_last_user) {
    if (turn_ == Turn::closed) out_ << markers_.open_turn << "model\n";
    if (turn_ == Turn::calls) out_ << markers_.open_result;
    if (!message.reasoning.empty() && (after_last_user || (request_.preserve_thinking && !message.calls.empty()))) {
      out_ << markers_.open_channel << kThoughtName << message.reasoning << "\n" << markers_.close_channel;
    }
    write_content(message);
    tool_of_call_ = {};
    for (const ToolCall& call : message.calls) {
      write_call(out_, call);
      if (!call.id.empty()) tool_of_call_[call.id] = call.name;
    }
    turn_ = message.calls.empty() ? Turn::text : Turn::calls;
  }

  /// A result with no call before it is dropped.
  void write_tool_message(const Message& message) {
    if (turn_ != Turn::calls && turn_ != Turn::results) return;
    turn_ = Turn::results;
    std::string_view tool = message.tool_name.empty() ? std::string_view("unknown") : message.tool_name;
    if (const auto call = tool_of_call_.find(message.call_id); call != tool_of_call_.end()) tool = call->second;
    if (const auto* value = std::get_if<JsonResult>(&message.content)) {
      write_result(out_, tool, parse_json(value->text, "a tool's result"));
      return;
    }
    std::string text;
    std::vector<const Image*> images;
    visit_parts(
        message, [&](const std::string& part) { text += part; }, [&](const Image& image) { images.push_back(&image); });
    write_result(out_, tool, std::move(text));
    for (const Image* image : images) write_image(*image);
  }

  void write_image(const Image& image) {
    out_ << markers_.image;
    images_.push_back(&image);
  }

  void write_content(const Message& message, std::string_view after_each_part = "") {
    const bool in_parts = std::holds_alternative<std::vector<Part>>(message.content);
    const auto write_text = [&](const std::string& text) {
      out_ << (message.role == Role::assistant ? trim(without_thoughts(text)) : trim(text))
           << (in_parts ? after_each_part : "");
    };
    visit_parts(message, write_text, [&](const Image& image) { write_image(image); });
  }

  template <class OnText, class OnImage>
  static void visit_parts(const Message& message, OnText on_text, OnImage on_image) {
    const Overloaded on_part{on_text, on_image};
    std::visit(Overloaded{on_text, [&](const JsonResult& value) { on_text(value.text); },
                          [&](const std::vector<Part>& parts) {
                            for (const Part& part : parts) std::visit(on_part, part);
                          }},
               message.content);
  }

  void end_model_turn() {
    if (turn_ == Turn::calls) {
      out_ << markers_.open_result;
    } else if (turn_ != Turn::closed) {
      out_ << markers_.close_turn << "\n";
    }
    turn_ = Turn::closed;
  }

  /// After a result the model carries on in the same turn.
  void open_reply() {
    if (turn_ == Turn::results) {
      if (request_.open_reply && request_.thinking) out_ << markers_.open_channel << kThoughtName;
      return;
    }
    const bool awaits_results = turn_ == Turn::calls;
    end_model_turn();
    if (!request_.open_reply || awaits_results) return;
    out_ << markers_.open_turn << "model\n";
    if (format_ == ChatFormat::gemma4 && !request_.thinking)
      out_ << markers_.open_channel << kThoughtName << markers_.close_channel;
  }

  PromptWriter& out_;
  const Markers& markers_;
  const Request& request_;
  ChatFormat format_;
  Turn turn_ = Turn::closed;
  std::vector<const Image*> images_;
  std::unordered_map<std::string_view, std::string_view> tool_of_call_;
};

}  // namespace

RenderedPrompt render_prompt(const Tokenizer& tokenizer, const Request& request, int max_tokens, ChatFormat format) {
  PromptWriter out(tokenizer, max_tokens);
  RenderedPrompt rendered;
  if (const auto* messages = std::get_if<std::vector<Message>>(&request.prompt)) {
    rendered.images = ChatWriter(out, request, format).write(*messages);
  } else if (const auto* text = std::get_if<std::string>(&request.prompt)) {
    if (!text->starts_with(tokenizer.piece(out.markers.bos).bytes)) out << out.markers.bos;
    out.with_markers(*text);
  } else {
    const auto& tokens = std::get<Tokens>(request.prompt);
    if (tokens.empty()) fail(ErrorKind::invalid, "the prompt is empty; give at least one token");
    tokenizer.require_known(tokens);
    for (const Token token : tokens) out << token;
  }
  rendered.tokens = out.finish();
  for (const Image& image : request.images) rendered.images.push_back(&image);
  return rendered;
}

bool ends_in_thought(const Tokenizer& tokenizer, std::span<const Token> prompt) {
  const Markers markers(tokenizer);
  for (const Token token : std::views::reverse(prompt)) {
    if (token == markers.open_channel) return true;
    if (token == markers.close_channel || token == markers.open_turn || token == markers.close_turn) break;
  }
  return false;
}

}  // namespace fresco
