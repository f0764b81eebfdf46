#include "chat/call_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"

namespace fresco {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";

constexpr auto kLiterals = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"true", "true"}, {"false", "false"}, {"null", "null"}, {"True", "true"}, {"False", "false"}, {"None", "null"}});

bool is_number(std::string_view word) {
  return word.find_first_not_of("0123456789+-.eE") == std::string_view::npos && nlohmann::json::accept(word);
}

bool starts_with_json_escape(std::string_view text) {
  if (text.size() < 2 || text[0] != '\\') return false;
  if (text[1] != 'u') return std::string_view("\"\\/bfnrt").find(text[1]) != std::string_view::npos;
  return text.size() >= 6 &&
         std::ranges::all_of(text.substr(2, 4), [](unsigned char c) { return std::isxdigit(c) != 0; });
}

/// Recursive descent that writes JSON as it reads, so that numbers keep every digit. Each reader returns whether it
/// could.
class CallReader {
 public:
  explicit CallReader(std::string_view text) : rest_(text) {}

  std::optional<ToolCall> read_call() {
    if (!take("call:")) return {};
    const std::string_view name = take_until("{(\xFF");
    if (name.empty() || name.find_first_of(kSpaces) != std::string_view::npos) return {};
    const bool in_parentheses = take("(");
    const bool read = take("{") ? read_members("}", 1) : in_parentheses && read_members(")", 1);
    if (!read || rest_.find_first_not_of(" \t\r\n})") != std::string_view::npos) return {};
    return ToolCall{std::string(name), std::move(json_)};
  }

 private:
  bool take(std::string_view expected) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpaces), rest_.size()));
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  std::string_view take_until(std::string_view enders) {
    const std::string_view word = rest_.substr(0, rest_.find_first_of(enders));
    rest_.remove_prefix(word.size());
    return trim(word);
  }

  template <class ReadItem>
  bool read_items(std::string_view closer, int depth, ReadItem read_item) {
    if (depth > kMaxJsonDepth) return false;
    for (bool first = true; !take(closer); first = false) {
      if (!first) json_ += ',';
      if (!read_item()) return false;
      take(",");
    }
    return true;
  }

  bool read_members(std::string_view closer, int depth) {
    json_ += '{';
    const bool read = read_items(closer, depth, [&] {
      if (!read_key() || !(take(":") || take("="))) return false;
      json_ += ':';
      return read_value(depth);
    });
    json_ += '}';
    return read;
  }

  bool read_key() {
    if (const std::optional<bool> read = read_string()) return *read;
    const std::string_view key = take_until(":={}[](),\xFF");
    json_ += to_json_text(key);
    return !key.empty();
  }

  bool read_value(int depth) {
    if (const std::optional<bool> read = read_string()) return *read;
    if (take("{")) return read_members("}", depth + 1);
    if (take("[")) {
      json_ += '[';
      const bool read = read_items("]", depth + 1, [&] { return read_value(depth + 1); });
      json_ += ']';
      return read;
    }
    const std::string_view word = take_until(",}])\n\xFF");
    const auto* literal = std::ranges::find(kLiterals, word, [](const auto& entry) { return entry.first; });
    if (literal != kLiterals.end()) {
      json_ += literal->second;
    } else {
      json_ += is_number(word) ? std::string(word) : to_json_text(word);
    }
    return !word.empty();
  }

  /// Nothing if no string starts here.
  std::optional<bool> read_string() {
    if (take("\"")) return read_quoted('"');
    if (take("'")) return read_quoted('\'');
    if (!take({&kDelimiter, 1})) return {};
    const std::size_t end = rest_.find(kDelimiter);
    if (end == std::string_view::npos) return false;
    json_ += to_json_text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return true;
  }

  /// JSON's escapes count, and any other backslash is itself.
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
  std::string json_;
};

}  // namespace

std::optional<ToolCall> parse_call(std::string_view text) { return CallReader(text).read_call(); }

}  // namespace fresco
