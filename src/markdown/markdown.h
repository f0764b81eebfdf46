// Reads a reply as GitHub Flavored Markdown, for the chat page and the terminal. The tree is safe to show whatever the
// text was: raw HTML is text, an image is a link to it, and only web and mail addresses are links.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fresco::markdown {

/// No node lies deeper than this, so the tree may be walked by recursion. What is nested deeper becomes plain text.
inline constexpr int kMaxDepth = 32;

enum class Kind : std::uint8_t {
  // These hold blocks.
  document,
  quote,
  list,
  item,
  // These are the other blocks, and the parts of a table. A table's first row is its header.
  paragraph,
  heading,
  code_block,
  rule,
  table,
  row,
  cell,
  // These are inline.
  emphasis,
  strong,
  strikethrough,
  code,
  link,
  text,
};

enum class Alignment : std::uint8_t { left, centre, right };

struct Node {
  Kind kind = Kind::text;
  std::string text;  ///< A text node's characters, a link's URL, or a code block's language. A line break is `\n`.
  std::vector<Node> children;
  int piece = 0;                          ///< Which of the pieces a text node came from.
  int level = 0;                          ///< A heading's, from 1 to 6.
  std::optional<int> first_number;        ///< A list's, if it is numbered.
  bool is_tight = false;                  ///< Whether a list has no blank lines between its items.
  Alignment alignment = Alignment::left;  ///< A cell's.
};

/// Parses the concatenated pieces, which are valid UTF-8. To show a draft, pass the committed text and then each token.
/// The draft is then laid out as it will be once it is committed, and each token can still have a style of its own.
///
/// A character's piece is found by matching the tree's text with the source, so beside markup it may be a nearby one.
Node parse(std::span<const std::string_view> pieces);

/// Whether `parse` reads all of this text's markup. If its tables or its nesting could take the parser quadratic time,
/// they stay text.
bool is_within_limits(std::string_view source);

/// A bound on the memory that it takes to parse these pieces and to write their tree out.
std::size_t working_bytes(std::span<const std::string_view> pieces);

}  // namespace fresco::markdown
