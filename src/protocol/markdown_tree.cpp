#include "protocol/markdown_tree.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/memory_lease.h"
#include "markdown/markdown.h"
#include "protocol/common_fields.h"
#include "protocol/wire.h"

namespace fresco::protocol {
namespace {

using markdown::Kind;
using markdown::Node;
using nlohmann::json;

constexpr std::size_t kMaxSourceBytes = 128U << 10U;

const char* name_of(markdown::Alignment alignment) {
  if (alignment == markdown::Alignment::centre) return "center";
  return alignment == markdown::Alignment::right ? "right" : "left";
}

/// Returns all members but the children.
json members_of(const Node& node, bool in_header) {
  switch (node.kind) {
    case Kind::text:
      return {{"text", node.text}, {"piece", node.piece}};
    case Kind::list:
      return node.first_number ? json{{"tag", "ol"}, {"start", *node.first_number}} : json{{"tag", "ul"}};
    case Kind::heading:
      return {{"tag", fmt::format("h{}", node.level)}};
    case Kind::code_block:
      return {{"tag", "pre"}, {"language", node.text}};
    case Kind::cell:
      return {{"tag", in_header ? "th" : "td"}, {"align", name_of(node.alignment)}};
    case Kind::link:
      return {{"tag", "a"}, {"href", node.text}};
    case Kind::quote:
      return {{"tag", "blockquote"}};
    case Kind::item:
      return {{"tag", "li"}};
    case Kind::rule:
      return {{"tag", "hr"}};
    case Kind::table:
      return {{"tag", "table"}};
    case Kind::row:
      return {{"tag", "tr"}};
    case Kind::emphasis:
      return {{"tag", "em"}};
    case Kind::strong:
      return {{"tag", "strong"}};
    case Kind::strikethrough:
      return {{"tag", "del"}};
    case Kind::code:
      return {{"tag", "code"}};
    case Kind::document:
    case Kind::paragraph:
      break;
  }
  return {{"tag", "p"}};
}

void write_children(const Node& parent, bool is_header, std::string& text) {
  text += '[';
  for (const Node& child : parent.children) {
    const bool is_first = &child == &parent.children.front();
    if (!is_first) text += ',';
    if (child.kind == Kind::text) {
      text += to_json_text(members_of(child, is_header));
    } else {
      text += open_member(members_of(child, is_header), "children");
      write_children(child, parent.kind == Kind::table && is_first, text);
      text += '}';
    }
  }
  text += ']';
}

}  // namespace

std::string markdown_tree(std::string body, const std::shared_ptr<MemoryMeter>& meter) {
  const Field list = parse_body(std::move(body))["pieces"];
  std::vector<std::string_view> pieces;
  std::size_t bytes = 0;
  for (const Field& piece : list.items()) bytes += pieces.emplace_back(piece.text_view()).size();
  if (bytes > kMaxSourceBytes) {
    list.reject(fmt::format("has over {} KiB of text; show it as it is", kMaxSourceBytes >> 10U));
  }
  const MemoryLease parsing(meter, markdown::working_bytes(pieces));
  std::string text;
  write_children(markdown::parse(pieces), false, text);
  return text;
}

}  // namespace fresco::protocol
