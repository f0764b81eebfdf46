#include "chat/tool_names.h"

#include <algorithm>

#include "base/text.h"

namespace fresco {
namespace {

constexpr std::string_view kCallWord = "call:";
/// The separators that the model puts between a namespace that it invented and a tool's name.
constexpr std::string_view kPrefixEnds = ":./";

/// Bytes from this one on never occur in UTF-8, and stand for markers.
constexpr unsigned char kFirstMarkerByte = 0xF8;

bool can_be_name(std::string_view text) {
  return !text.empty() &&
         std::ranges::all_of(text, [](unsigned char byte) { return byte > ' ' && byte < kFirstMarkerByte; });
}

}  // namespace

ToolNames::ToolNames(const std::vector<Tool>& tools) {
  for (const Tool& tool : tools) (tool.allowed ? allowed_ : forbidden_).insert(tool.name);
}

std::optional<std::string> ToolNames::read_head(std::string_view head) const {
  head = trim(head);
  const bool has_call_word = head.starts_with(kCallWord);
  if (has_call_word || head.starts_with(':')) head = trim(head.substr(head.find(':') + 1));
  if (allowed_.empty() || !can_be_name(head)) return {};

  const std::string_view name = without_invented_prefix(head);
  // Without `call:` the head could be any text, so it only counts if it names an allowed tool.
  const bool is_call = allowed_.contains(name) || (has_call_word && !forbidden_.contains(name));
  return is_call ? std::optional<std::string>(name) : std::nullopt;
}

bool ToolNames::is_declared(std::string_view name) const {
  return allowed_.contains(name) || forbidden_.contains(name);
}

std::string_view ToolNames::without_invented_prefix(std::string_view name) const {
  if (is_declared(name)) return name;
  std::vector<std::string_view> endings;
  for (std::size_t at = name.find_first_of(kPrefixEnds); at != std::string_view::npos;
       at = name.find_first_of(kPrefixEnds, at + 1)) {
    if (is_declared(name.substr(at + 1))) endings.push_back(name.substr(at + 1));
  }
  return endings.size() == 1 ? endings.front() : name;
}

}  // namespace fresco
