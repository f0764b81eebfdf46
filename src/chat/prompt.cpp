// Two departures from the template make the prompt hold what the model really wrote: an assistant's text goes before
// its calls and leaves the turn open, and an assistant message after a result does not open a second turn.
#include "chat/prompt.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "chat/content.h"
#include "chat/conversation.h"
#include "chat/prompt_writer.h"
#include "chat/tool_format.h"

namespace fresco {
namespace {

constexpr std::string_view kMissingResult = "[No result was given for this call.]";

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

class ChatWriter {
 public:
  ChatWriter(PromptWriter& out, const Request& request, ChatFormat format)
      : out_(out), markers_(out.markers), request_(request), format_(format) {
    for (const Tool& tool : request.tools) {
      if (tool.allowed && tool.deferred) undeclared_.emplace(tool.name, &tool);
    }
  }

  /// Writes the conversation, and returns its images in the order of their markers.
  std::vector<const Image*> write(std::span<const Message> messages) {
    if (messages.empty()) fail(ErrorKind::invalid, "the conversation is empty; give at least one message");
    const std::vector<Round> rounds = arrange_conversation(messages);
    if (request_.continue_reply) require_unfinished_reply(rounds.back());

    out_ << markers_.bos;
    const bool has_system = rounds.front().role == Role::system || rounds.front().role == Role::developer;
    write_system_turn(has_system ? rounds.front().messages.front() : nullptr);
    const auto last_user = std::ranges::find(rounds.rbegin(), rounds.rend(), Role::user, &Round::role);
    for (auto round = rounds.begin() + (has_system ? 1 : 0); round != rounds.end(); ++round) {
      if (round->role != Role::assistant) {
        write_turn(*round->messages.front());
      } else if (request_.continue_reply && round + 1 == rounds.end()) {
        write_unfinished_reply(*round);
        return images_;
      } else {
        write_model_round(*round, round >= last_user.base());
      }
    }
    open_reply();
    return images_;
  }

 private:
  /// What the model's open turn ends with.
  enum class Turn : std::uint8_t { closed, text, calls, results };

  void require_unfinished_reply(const Round& last) const {
    const auto refuse = [](std::string_view problem) {
      throw Error(ErrorKind::invalid, fmt::format("the reply cannot be continued: {}", problem), "messages");
    };
    if (last.role != Role::assistant || last.has_calls() || !last.results.empty()) {
      refuse("the conversation does not end with the assistant's text; end it with that, or with a user message");
    }
    if (request_.constraint) refuse("a format holds for a whole answer; leave out the format or the last message");
  }

  void write_system_turn(const Message* message) {
    const auto is_declared_here = [](const Tool& tool) { return tool.allowed && !tool.deferred; };
    const bool has_tools = std::ranges::any_of(request_.tools, is_declared_here);
    if (message == nullptr && !request_.thinking && !has_tools && !request_.constraint) return;

    out_ << markers_.open_turn << "system\n";
    if (request_.thinking) out_ << markers_.think << "\n";
    if (message != nullptr) {
      write_content(content_of(*message));
      // The template ends each part of this message with a space.
      if (std::holds_alternative<std::vector<Part>>(message->content)) out_ << " ";
      declare_loaded_tools(*message);
    }
    if (request_.constraint) {
      if (message != nullptr) out_ << "\n\n";
      write_constraint(*request_.constraint);
    }
    for (const Tool& tool : request_.tools) {
      if (is_declared_here(tool)) write_declaration(out_, tool);
    }
    out_ << markers_.close_turn << "\n";
  }

  void write_constraint(const Constraint& constraint) {
    if (!constraint.description.empty()) out_ << trim(constraint.description) << "\n";
    const bool is_regex = constraint.kind == Constraint::Kind::regex;
    out_ << (is_regex ? "Answer only with text that matches this regex:\n"
                      : "Answer only with JSON that fits this schema:\n");
    out_ << trim(constraint.text);
  }

  void write_turn(const Message& message) {
    end_model_turn();
    out_ << markers_.open_turn << turn_name(message.role) << "\n";
    write_content(content_of(message));
    declare_loaded_tools(message);
    out_ << markers_.close_turn << "\n";
  }

  void write_model_round(const Round& round, bool after_last_user) {
    if (turn_ == Turn::closed) out_ << markers_.open_turn << "model\n";
    if (turn_ == Turn::calls) out_ << markers_.open_result;
    // A result that came late has moved to its call, and may leave two texts side by side.
    if (turn_ == Turn::text) out_ << "\n";

    const Content content = content_of(round.messages);
    const bool shows_thought =
        after_last_user || request_.preserve_all_thinking || (request_.preserve_thinking && round.has_calls());
    if (shows_thought && !content.thought.empty()) write_thought(content.thought);
    write_content(content);
    for (const Message* message : round.messages) {
      for (const ToolCall& call : message->calls) write_call(out_, call);
    }
    for (const ToolResult& result : round.results) write_tool_result(result);
    turn_ = round.has_calls() ? Turn::calls : Turn::text;
    if (!round.results.empty()) turn_ = Turn::results;
  }

  /// The prompt ends where the reply broke off, so white space at its end is kept.
  void write_unfinished_reply(const Round& round) {
    if (turn_ != Turn::results) end_model_turn();
    if (turn_ == Turn::closed) out_ << markers_.open_turn << "model\n";
    const Content content = content_of(round.messages);
    if (content.is_blank() && !content.thought.empty()) {
      out_ << markers_.open_channel << kThoughtName << content.thought;
      return;
    }
    if (!content.thought.empty()) {
      write_thought(content.thought);
    } else if (format_ == ChatFormat::gemma4) {
      write_empty_thought();
    }
    write_content(content);
    out_ << content.trailing_space();
  }

  void write_thought(std::string_view thought) {
    out_ << markers_.open_channel << kThoughtName << thought << "\n" << markers_.close_channel;
  }

  void write_empty_thought() { out_ << markers_.open_channel << kThoughtName << markers_.close_channel; }

  /// Writes a tool's result, followed by its images and by the declarations of the tools that it loads.
  void write_tool_result(const ToolResult& result) {
    if (result.message == nullptr) {
      write_result(out_, result.tool, kMissingResult);
      return;
    }
    if (const auto* value = std::get_if<JsonResult>(&result.message->content)) {
      write_result(out_, result.tool, parse_json(value->text, "a tool's result"));
    } else {
      const Content content = content_of(*result.message);
      write_result(out_, result.tool, content.joined_text());
      for (const Image* image : content.images) write_image(*image);
    }
    declare_loaded_tools(*result.message);
  }

  void write_content(const Content& content) {
    for (std::size_t i = 0; i < content.texts.size(); ++i) {
      if (i > 0) write_image(*content.images[i - 1]);
      out_ << trim(content.texts[i]);
    }
  }

  void write_image(const Image& image) {
    out_ << markers_.image;
    images_.push_back(&image);
  }

  /// Deferred tools are declared here, not in the system turn, so that the prompt up to here still hits the prefix
  /// cache.
  void declare_loaded_tools(const Message& message) {
    for (const std::string& name : message.loaded_tools) {
      if (const auto entry = undeclared_.extract(name)) write_declaration(out_, *entry.mapped());
    }
  }

  void end_model_turn() {
    if (turn_ == Turn::calls) {
      out_ << markers_.open_result;
    } else if (turn_ != Turn::closed) {
      out_ << markers_.close_turn << "\n";
    }
    turn_ = Turn::closed;
  }

  /// Ends the prompt by opening the model's turn. After a tool's result, the model carries on in the same turn.
  void open_reply() {
    if (turn_ == Turn::results) {
      if (request_.open_reply && request_.thinking) out_ << markers_.open_channel << kThoughtName;
      return;
    }
    const bool awaits_results = turn_ == Turn::calls;
    end_model_turn();
    if (!request_.open_reply || awaits_results) return;
    out_ << markers_.open_turn << "model\n";
    if (format_ == ChatFormat::gemma4 && !request_.thinking) write_empty_thought();
  }

  PromptWriter& out_;
  const Markers& markers_;
  const Request& request_;
  ChatFormat format_;
  Turn turn_ = Turn::closed;
  std::vector<const Image*> images_;
  std::unordered_map<std::string_view, const Tool*> undeclared_;  // deferred tools that no message has loaded yet
};

}  // namespace

RenderedPrompt render_prompt(const Tokenizer& tokenizer, const Request& request, int max_tokens, ChatFormat format) {
  PromptWriter out(tokenizer, max_tokens, request.memory);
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
