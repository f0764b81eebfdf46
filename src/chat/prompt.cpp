#include "chat/prompt.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "chat/markers.h"

namespace fresco {
namespace {

/// Text is gathered up to the next marker and encoded in one piece, as merges may span its parts.
class PromptWriter {
 public:
  explicit PromptWriter(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  PromptWriter& operator<<(std::string_view text) {
    text_ += text;
    return *this;
  }

  PromptWriter& operator<<(Token marker) {
    encode_text();
    tokens_.push_back(marker);
    return *this;
  }

  Tokens finish() {
    encode_text();
    return std::move(tokens_);
  }

 private:
  void encode_text() {
    std::ranges::copy(tokenizer_.encode(text_), std::back_inserter(tokens_));
    text_.clear();
  }

  const Tokenizer& tokenizer_;
  std::string text_;
  Tokens tokens_;
};

std::string_view turn_name(Role role) {
  switch (role) {
    case Role::system:
      return "system";
    case Role::developer:
      return "developer";
    case Role::assistant:
      return "model";
    case Role::user:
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

void write_content(PromptWriter& out, const Message& message, std::string_view after_each_part) {
  const auto write = [&](const std::string& text) {
    out << trim(message.role == Role::assistant ? without_thoughts(text) : text);
  };
  if (const auto* whole = std::get_if<std::string>(&message.content)) {
    write(*whole);
    return;
  }
  for (const std::string& part : std::get<std::vector<std::string>>(message.content)) {
    write(part);
    out << after_each_part;
  }
}

}  // namespace

Tokens render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                   const ChatOptions& options) {
  const Markers markers(tokenizer);
  PromptWriter out(tokenizer);
  out << markers.bos;

  const bool has_system = !messages.empty() &&
                          (messages.front().role == Role::system || messages.front().role == Role::developer);
  if (has_system || options.thinking) {
    out << markers.open_turn << "system\n";
    if (options.thinking) out << markers.think << "\n";
    if (has_system) {
      write_content(out, messages.front(), " ");
      messages = messages.subspan(1);
    }
    out << markers.close_turn << "\n";
  }

  std::size_t after_last_user = messages.size();
  while (after_last_user > 0 && messages[after_last_user - 1].role != Role::user) --after_last_user;
  const auto shares_turn_with_next = [&](std::size_t i) {
    return i + 1 < messages.size() && messages[i].role == Role::assistant &&
           messages[i + 1].role == Role::assistant;
  };
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const Message& message = messages[i];
    if (i == 0 || !shares_turn_with_next(i - 1)) out << markers.open_turn << turn_name(message.role) << "\n";
    if (i >= after_last_user && !message.reasoning.empty()) {
      out << markers.open_channel << kThoughtName << message.reasoning << "\n" << markers.close_channel;
    }
    write_content(out, message, "");
    if (!shares_turn_with_next(i)) out << markers.close_turn << "\n";
  }

  if (options.open_reply) out << markers.open_turn << "model\n";
  return out.finish();
}

Tokens render_raw(const Tokenizer& tokenizer, std::string_view text) {
  const Token bos = Markers(tokenizer).bos;
  Tokens tokens = tokenizer.encode_with_markers(text);
  if (tokens.empty() || tokens.front() != bos) tokens.insert(tokens.begin(), bos);
  return tokens;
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
