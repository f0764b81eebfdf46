#include "chat/content.h"

#include "base/overloaded.h"
#include "base/text.h"
#include "chat/markers.h"

namespace fresco {
namespace {

void append_with_gap(std::string& text, std::string_view more) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const auto is_space = [&](char c) { return kSpaces.find(c) != std::string_view::npos; };
  const bool would_touch = !text.empty() && !more.empty() && !is_space(text.back()) && !is_space(more.front());
  if (would_touch) text += '\n';
  text += more;
}

/// A client that received the thought inline sends it back inside the text, so this moves it to `thought`. Only a
/// complete thought at the start counts. Markers anywhere else are something that the answer quotes.
void move_leading_thought(std::string& text, std::string& thought) {
  const std::string opening = std::string(kOpenChannel).append(kThoughtName);
  const std::size_t close = text.find(kCloseChannel);
  if (!trim(text).starts_with(opening) || close == std::string::npos) return;
  const std::size_t start = text.find(opening) + opening.size();
  if (thought.empty()) thought = trim(std::string_view(text).substr(start, close - start));
  text.erase(0, close + kCloseChannel.size());
}

}  // namespace

bool Content::is_blank() const { return images.empty() && trim(texts.front()).empty(); }

std::string Content::joined_text() const {
  std::string joined;
  for (const std::string& text : texts) append_with_gap(joined, text);
  return joined;
}

std::string_view Content::trailing_space() const {
  const std::string_view last = texts.back();
  const std::string_view words = trim(last);
  return words.empty() ? "" : last.substr(words.data() + words.size() - last.data());
}

Content content_of(std::span<const Message* const> messages) {
  Content content;
  const auto add_text = [&](const std::string& text) { append_with_gap(content.texts.back(), text); };
  const auto add_image = [&](const Image& image) {
    content.images.push_back(&image);
    content.texts.emplace_back();
  };
  const auto add_parts = [&](const std::vector<Part>& parts) {
    for (const Part& part : parts) std::visit(Overloaded{add_text, add_image}, part);
  };
  const auto add_value = [&](const JsonResult& value) { add_text(value.text); };
  for (const Message* message : messages) {
    append_with_gap(content.thought, message->reasoning);
    std::visit(Overloaded{add_text, add_parts, add_value}, message->content);
  }
  if (!messages.empty() && messages.front()->role == Role::assistant) {
    move_leading_thought(content.texts.front(), content.thought);
  }
  return content;
}

Content content_of(const Message& message) {
  const Message* const only = &message;
  return content_of({&only, 1});
}

}  // namespace fresco
