#include "chat/call_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/json.h"
#include "base/text.h"

namespace fresco {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kDelimiterText(&kDelimiter, 1);

constexpr auto kLiterals = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"true", "true"}, {"false", "false"}, {"null", "null"}, {"True", "true"}, {"False", "false"}, {"None", "null"}});

/// The JSON of a bare word that is a number or a literal.
std::optional<std::string_view> scalar_json(std::string_view word) {
  for (const auto& [spelling, json] : kLiterals) {
    if (word == spelling) return json;
  }
  const bool is_number = word.find_first_not_of("0123456789+-.eE") == kNone && nlohmann::json::accept(word);
  return is_number ? std::optional(word) : std::nullopt;
}

bool starts_with_json_escape(std::string_view text) {
  if (text.size() < 2 || text[0] != '\\') return false;
  if (text[1] != 'u') return std::string_view("\"\\/bfnrt").find(text[1]) != kNone;
  return text.size() >= 6 &&
         std::ranges::all_of(text.substr(2, 4), [](unsigned char c) { return std::isxdigit(c) != 0; });
}

bool is_one_of(char c, std::string_view choices) { return choices.find(c) != kNone; }

/// Whether text that lacks a delimiter could also be a value and then more: `a, b` in a list, or `a, key: b` anywhere.
bool may_hold_several_values(std::string_view text, bool in_list) {
  const std::size_t comma = text.find(',');
  return comma != kNone && (in_list || text.find_first_of(":=", comma) != kNone);
}

bool has_open_bracket(std::string_view text) {
  const auto count = [&](char c) { return std::ranges::count(text, c); };
  return count('{') != count('}') || count('[') != count(']');
}

/// A recursive descent parser that writes JSON as it reads, so that numbers keep every digit. Each `read_` method
/// returns whether it succeeded.
class ArgumentReader {
 public:
  ArgumentReader(std::string_view text, bool closed)
      : rest_(text), closed_(closed), lacks_delimiter_(std::ranges::count(text, kDelimiter) % 2 == 1) {}

  std::optional<std::string> read() {
    const bool in_parentheses = take("(");
    const bool read = take("{") ? read_members('}') : in_parentheses && read_members(')');
    const bool only_closers_follow = rest_.find_first_not_of(" \t\r\n})") == kNone;
    return read && only_closers_follow ? std::optional(std::move(json_)) : std::nullopt;
  }

 private:
  bool take(std::string_view expected) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpaces), rest_.size()));
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  [[nodiscard]] std::string_view peek_until(std::string_view enders) const {
    return rest_.substr(0, rest_.find_first_of(enders));
  }

  std::string_view take_bytes(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  [[nodiscard]] bool in_list() const { return closers_.back() == ']'; }

  template <class ReadItem>
  bool read_items(char closer, ReadItem read_item) {
    if (std::ssize(closers_) == kMaxJsonDepth) return false;
    closers_ += closer;
    for (bool first = true; !take({&closer, 1}); first = false) {
      const bool lost_last_brace = closed_ && rest_.empty() && closers_.size() == 1;
      if (lost_last_brace) break;
      if (!first) json_ += ',';
      if (!read_item()) return false;
      take(",");
    }
    closers_.pop_back();
    return true;
  }

  bool read_members(char closer) {
    json_ += '{';
    const bool read = read_items(closer, [&] {
      if (!read_key() || !(take(":") || take("="))) return false;
      json_ += ':';
      return read_value();
    });
    json_ += '}';
    return read;
  }

  bool read_key() {
    if (const std::optional<bool> read = read_string()) return *read;
    const std::size_t plain_length = peek_until(closers_.back() == ')' ? ":={}(),\xFF" : ":={},\xFF").size();
    const std::string_view key = trim(take_bytes(punctuated_key_length(plain_length)));
    json_ += to_json_text(key);
    return !key.empty();
  }

  /// The template never quotes a key, even one with a colon such as `test:unit`. So a key extends to a later colon if a
  /// delimited string, an object, a list or a literal follows that colon.
  [[nodiscard]] std::size_t punctuated_key_length(std::size_t plain_length) const {
    const std::string_view member = peek_until(",{}[]\n\"'\xFF");
    const std::size_t colon = member.rfind(':');
    if (colon == kNone || colon <= plain_length) return plain_length;
    if (member.substr(plain_length, colon - plain_length).find_first_of(kSpaces) != kNone) return plain_length;
    const std::string_view value = trim(member.substr(colon + 1));
    const bool opens_value = value.empty() && member.size() < rest_.size() && is_one_of(rest_[member.size()], "{[\xFF");
    return opens_value || value == "true" || value == "false" || value == "null" ? colon : plain_length;
  }

  bool read_value() {
    if (const std::optional<bool> read = read_string()) return *read;
    if (take("{")) return read_members('}');
    if (take("[")) {
      json_ += '[';
      const bool read = read_items(']', [&] { return read_value(); });
      json_ += ']';
      return read;
    }
    if (const std::optional<bool> read = read_unopened_string()) return *read;
    const std::string_view word = trim(take_bytes(peek_until(",}])\n\xFF").size()));
    const std::optional<std::string_view> scalar = scalar_json(word);
    json_ += scalar ? std::string(*scalar) : to_json_text(word);
    return !word.empty();
  }

  /// Returns nothing if no string starts here, and otherwise whether the string could be read.
  std::optional<bool> read_string() {
    if (take("\"")) return read_quoted('"');
    if (take("'")) return read_quoted('\'');
    if (!take(kDelimiterText)) return {};
    const std::size_t end = rest_.find(kDelimiter);
    if (end == kNone) return read_unclosed_string();
    json_ += to_json_text(take_bytes(end));
    return take(kDelimiterText);
  }

  /// Reads a string whose opening delimiter was lost, such as `a, then b§` (§ is the delimiter). Returns nothing if
  /// this is an ordinary bare value.
  std::optional<bool> read_unopened_string() {
    if (!lacks_delimiter_) return {};
    const std::string_view text = peek_until(kDelimiterText);
    const std::string_view words = trim(text);
    const bool delimiter_opens_a_string = words.empty() || is_one_of(words.back(), ":=,[{");
    if (text.size() == rest_.size() || delimiter_opens_a_string) return {};
    if (may_hold_several_values(text, in_list())) {
      return scalar_json(trim(peek_until(",}]"))) ? std::nullopt : std::optional(false);
    }
    lacks_delimiter_ = false;
    json_ += to_json_text(take_bytes(text.size()));
    return take(kDelimiterText);
  }

  /// Reads a string whose closing delimiter was lost, such as `§a to b}`. The string ends before the closing brackets
  /// that are still due.
  bool read_unclosed_string() {
    const std::string due(closers_.rbegin(), closers_.rend());
    std::string_view text = rest_.substr(0, rest_.find_last_not_of(kSpaces) + 1);
    if (!closed_ || !text.ends_with(due)) return false;
    text.remove_suffix(due.size());
    const bool delimiter_closed_a_string = text.empty() || is_one_of(text.front(), ",]}");
    if (delimiter_closed_a_string || may_hold_several_values(text, in_list()) || has_open_bracket(text)) return false;
    json_ += to_json_text(take_bytes(text.size()));
    return true;
  }

  /// Reads a string in ordinary quotes. JSON's escapes are decoded, and any other backslash is kept.
  bool read_quoted(char quote) {
    std::string literal = "\"";
    while (!rest_.empty() && rest_.front() != quote && rest_.front() != kDelimiter) {
      const auto c = static_cast<unsigned char>(rest_.front());
      std::size_t length = 1;
      if (rest_.starts_with("\\'") || starts_with_json_escape(rest_)) {
        length = 2;
        literal += rest_[1] == '\'' ? "'" : rest_.substr(0, 2);
      } else {
        literal += c < ' ' || c == '"' || c == '\\' ? fmt::format("\\u{:04x}", c) : std::string(1, rest_.front());
      }
      rest_.remove_prefix(length);
    }
    if (!take({&quote, 1})) return false;
    json_ += to_json_text(parse_json(literal + '"', "a call's string"));
    return true;
  }

  std::string_view rest_;
  bool closed_;
  bool lacks_delimiter_;
  std::string closers_;  // the closing brackets of the open objects and lists, the outermost first
  std::string json_;
};

}  // namespace

std::optional<std::string> parse_arguments(std::string_view text, bool closed) {
  return ArgumentReader(text, closed).read();
}

}  // namespace fresco
