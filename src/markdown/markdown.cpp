#include "markdown/markdown.h"

#include <cmark-gfm-extension_api.h>
#include <cmark-gfm.h>

#include <algorithm>
#include <mutex>
#include <ranges>

#include "base/handle.h"
#include "base/text.h"

// These are from cmark-gfm-core-extensions.h, which cannot be included: it needs a config.h that is not installed.
extern "C" {
void cmark_gfm_core_extensions_ensure_registered();
std::uint8_t* cmark_gfm_extensions_get_table_alignments(cmark_node* table);
}

namespace fresco::markdown {
namespace {

/// The parser pads each row to the header's width, so a few kilobytes could make millions of cells. In a text that
/// might have more cells than this, tables stay text.
constexpr std::size_t kMaxCells = 1U << 16U;
/// For each line, the parser visits every open list and quote. A text that might take more visits than this stays text.
constexpr std::size_t kMaxVisits = 1U << 22U;
/// How much markup may lie between two characters that are shown, for the second to be found in the source.
constexpr std::size_t kMaxMarkupBytes = 256;

std::string join(std::span<const std::string_view> pieces) {
  std::string source;
  for (const std::string_view piece : pieces) source += piece;
  return source;
}

/// Counts each line as a row that is as wide as the widest since the last empty line, which would have ended a table.
std::size_t most_cells(std::string_view source) {
  std::size_t cells = 0;
  std::size_t widest = 0;
  std::size_t bars = 0;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (source[at] == '|') widest = std::max(widest, ++bars + 1);
    if (source[at] != '\n' && source[at] != '\r') continue;
    cells += widest;
    bars = 0;
    if (source.substr(at).starts_with("\n\n")) widest = 0;
  }
  return cells + widest;
}

/// Lists and quotes can only be nested as deep as some line's margin of markers and indentation is long.
std::size_t most_visits(std::string_view source) {
  constexpr std::string_view kMarginBytes = " \t\v\f>-+*0123456789.)\uFEFF";  // the parser skips a byte-order mark
  std::size_t lines = 0;
  std::size_t longest_margin = 0;
  for (std::size_t start = 0; start < source.size(); ++lines) {
    const std::size_t text = std::min(source.find_first_not_of(kMarginBytes, start), source.size());
    longest_margin = std::max(longest_margin, text - start);
    start = std::min(source.find_first_of("\r\n", text), source.size()) + 1;
  }
  return lines * longest_margin;
}

Handle<cmark_node*, cmark_node_free> parse_with_library(std::string_view source) {
  static std::once_flag registered;
  std::call_once(registered, cmark_gfm_core_extensions_ensure_registered);
  // The library keeps the extensions' special characters in a global table while it parses.
  static std::mutex one_parser;
  const std::scoped_lock lock(one_parser);

  // A single tilde more often means "about".
  const Handle<cmark_parser*, cmark_parser_free> parser(cmark_parser_new(CMARK_OPT_STRIKETHROUGH_DOUBLE_TILDE));
  const auto enable = [&](const char* extension) {
    cmark_parser_attach_syntax_extension(parser.get(), cmark_find_syntax_extension(extension));
  };
  enable("autolink");
  enable("strikethrough");
  if (most_cells(source) <= kMaxCells) enable("table");
  cmark_parser_feed(parser.get(), source.data(), source.size());
  return Handle<cmark_node*, cmark_node_free>(cmark_parser_finish(parser.get()));
}

Node text_node(std::string_view text) { return {.text = std::string(text)}; }

/// Returns the text of a code or HTML node, without the line break that ends a block.
Node literal_of(cmark_node* node) {
  const std::string_view text = cmark_node_get_literal(node);
  return text_node(text.ends_with('\n') ? text.substr(0, text.size() - 1) : text);
}

bool is_block(cmark_node* node) { return (cmark_node_get_type(node) & CMARK_NODE_TYPE_MASK) == CMARK_NODE_TYPE_BLOCK; }

/// Returns all the text under a node, without recursion.
Node flatten(cmark_node* root) {
  Node flat;
  const Handle<cmark_iter*, cmark_iter_free> walk(cmark_iter_new(root));
  while (cmark_iter_next(walk.get()) != CMARK_EVENT_DONE) {
    cmark_node* node = cmark_iter_get_node(walk.get());
    const bool starts_line = is_block(node) || cmark_node_get_type(node) == CMARK_NODE_SOFTBREAK ||
                             cmark_node_get_type(node) == CMARK_NODE_LINEBREAK;
    if (starts_line && !flat.text.empty() && !flat.text.ends_with('\n')) flat.text += '\n';
    if (const char* literal = cmark_node_get_literal(node)) flat.text += literal;
  }
  return flat;
}

bool is_web_or_mail_address(std::string_view url) {
  const std::string start = lower_case(url.substr(0, std::string_view("https://").size()));
  return start.starts_with("http://") || start.starts_with("https://") || start.starts_with("mailto:");
}

void convert(cmark_node* from, int depth, std::vector<Node>& siblings);

std::vector<Node> children_of(cmark_node* parent, int depth) {
  std::vector<Node> children;
  for (cmark_node* child = cmark_node_first_child(parent); child != nullptr; child = cmark_node_next(child)) {
    convert(child, depth + 1, children);
  }
  return children;
}

/// Any other address is shown as text after the link's own.
void convert_link(cmark_node* from, int depth, std::vector<Node>& siblings) {
  const std::string url = cmark_node_get_url(from);
  std::vector<Node> label = children_of(from, depth);
  if (is_web_or_mail_address(url)) {
    if (label.empty()) label.push_back(text_node(url));
    siblings.push_back({.kind = Kind::link, .text = url, .children = std::move(label)});
    return;
  }
  const bool is_own_label = label.size() == 1 && label.front().text == url;
  std::ranges::move(label, std::back_inserter(siblings));
  if (!url.empty() && !is_own_label) siblings.push_back(text_node(" (" + url + ")"));
}

Node convert_table(cmark_node* from, int depth) {
  const std::uint8_t* alignments = cmark_gfm_extensions_get_table_alignments(from);
  Node table{.kind = Kind::table};
  for (cmark_node* row = cmark_node_first_child(from); row != nullptr; row = cmark_node_next(row)) {
    std::vector<Node>& cells = table.children.emplace_back(Node{.kind = Kind::row}).children;
    for (cmark_node* cell = cmark_node_first_child(row); cell != nullptr; cell = cmark_node_next(cell)) {
      const std::uint8_t letter = alignments[cells.size()];
      cells.push_back({.kind = Kind::cell, .children = children_of(cell, depth + 2)});
      if (letter == 'c') cells.back().alignment = Alignment::centre;
      if (letter == 'r') cells.back().alignment = Alignment::right;
    }
  }
  return table;
}

Node convert_node(cmark_node* from, int depth) {
  const auto container = [&](Kind kind) { return Node{.kind = kind, .children = children_of(from, depth)}; };
  switch (cmark_node_get_type(from)) {
    case CMARK_NODE_BLOCK_QUOTE:
      return container(Kind::quote);
    case CMARK_NODE_LIST: {
      Node list = container(Kind::list);
      list.is_tight = cmark_node_get_list_tight(from) != 0;
      if (cmark_node_get_list_type(from) == CMARK_ORDERED_LIST) list.first_number = cmark_node_get_list_start(from);
      return list;
    }
    case CMARK_NODE_PARAGRAPH:
      return container(Kind::paragraph);
    case CMARK_NODE_HEADING:
      return {.kind = Kind::heading, .children = children_of(from, depth), .level = cmark_node_get_heading_level(from)};
    case CMARK_NODE_CODE_BLOCK:
      return {.kind = Kind::code_block, .text = cmark_node_get_fence_info(from), .children = {literal_of(from)}};
    case CMARK_NODE_HTML_BLOCK:
      return {.kind = Kind::paragraph, .children = {literal_of(from)}};
    case CMARK_NODE_THEMATIC_BREAK:
      return {.kind = Kind::rule};
    case CMARK_NODE_EMPH:
      return container(Kind::emphasis);
    case CMARK_NODE_STRONG:
      return container(Kind::strong);
    case CMARK_NODE_CODE:
      return {.kind = Kind::code, .children = {literal_of(from)}};
    case CMARK_NODE_SOFTBREAK:
    case CMARK_NODE_LINEBREAK:
      return text_node("\n");
    case CMARK_NODE_HTML_INLINE: {
      // A table's cell has no other way to break a line.
      const std::string_view tag = cmark_node_get_literal(from);
      return text_node(tag == "<br>" || tag == "<br/>" || tag == "<br />" ? "\n" : tag);
    }
    case CMARK_NODE_ITEM:
      return container(Kind::item);
    case CMARK_NODE_TEXT:
      return text_node(cmark_node_get_literal(from));
    default:  // An extension's types get their numbers at run time.
      return is_block(from) ? convert_table(from, depth) : container(Kind::strikethrough);
  }
}

void convert(cmark_node* from, int depth, std::vector<Node>& siblings) {
  // A table's text lies three levels below it, and so may a flattened item's below its list.
  constexpr int kRoomBelow = 3;
  const cmark_node_type type = cmark_node_get_type(from);
  if (depth + kRoomBelow > kMaxDepth && type != CMARK_NODE_ITEM) {
    siblings.push_back(is_block(from) ? Node{.kind = Kind::paragraph, .children = {flatten(from)}} : flatten(from));
  } else if (type == CMARK_NODE_LINK || type == CMARK_NODE_IMAGE) {
    convert_link(from, depth, siblings);
  } else {
    siblings.push_back(convert_node(from, depth));
  }
}

/// Splits text nodes where their piece changes. The library's own positions are wrong for inline text, so this walks
/// the tree's text and the source side by side. It goes backwards, and so can stop at the first piece, the long one.
class PieceFinder {
 public:
  PieceFinder(std::span<const std::string_view> pieces, std::string_view source) : unmatched_(source) {
    std::size_t end = 0;
    for (const std::string_view piece : pieces) ends_.push_back(end += piece.size());
  }

  void label(Node& parent) {
    std::vector<Node> backwards;
    for (Node& child : std::views::reverse(parent.children)) {
      if (child.kind == Kind::text) {
        split(child.text, backwards);
        continue;
      }
      if (!is_in_first_piece()) label(child);
      backwards.push_back(std::move(child));
    }
    std::ranges::reverse(backwards);
    parent.children = std::move(backwards);
  }

 private:
  [[nodiscard]] bool is_in_first_piece() const { return unmatched_.size() <= ends_.front(); }

  /// Appends the runs of `text`, last first.
  void split(std::string_view text, std::vector<Node>& runs) {
    const auto is_continuation = [](unsigned char byte) { return (byte & 0xC0U) == 0x80U; };
    std::size_t start = text.size();
    int run_piece = 0;
    const auto end_run = [&](std::size_t run_start) {
      if (run_start < text.size()) runs.push_back({.text = std::string(text.substr(run_start)), .piece = run_piece});
      text = text.substr(0, run_start);
    };
    while (start > 0 && !is_in_first_piece()) {
      const std::size_t end = start--;
      while (start > 0 && is_continuation(text[start])) --start;
      const int piece = match(text.substr(start, end - start));
      if (piece != run_piece) end_run(end);
      run_piece = piece;
    }
    if (run_piece != 0) end_run(start);
    run_piece = 0;
    end_run(0);
  }

  /// Moves back to the character, and returns its piece. One that an entity stands for is not found, and moves nothing.
  int match(std::string_view character) {
    const std::size_t from = unmatched_.size() - std::min(unmatched_.size(), kMaxMarkupBytes);
    const std::size_t found = unmatched_.substr(from).rfind(character);
    const std::size_t at = found == std::string_view::npos ? unmatched_.size() - 1 : from + found;
    if (found != std::string_view::npos) unmatched_ = unmatched_.substr(0, at);
    return static_cast<int>(std::ranges::upper_bound(ends_, at) - ends_.begin());
  }

  std::string_view unmatched_;
  std::vector<std::size_t> ends_;  // of each piece, in the source
};

}  // namespace

Node parse(std::span<const std::string_view> pieces) {
  const std::string source = join(pieces);
  Node document{.kind = Kind::document};
  if (most_visits(source) <= kMaxVisits) {
    document.children = children_of(parse_with_library(source).get(), 0);
  } else {
    document.children.push_back({.kind = Kind::paragraph, .children = {text_node(source)}});
  }
  if (pieces.size() > 1) PieceFinder(pieces, source).label(document);
  return document;
}

bool is_within_limits(std::string_view source) {
  return most_cells(source) <= kMaxCells && most_visits(source) <= kMaxVisits;
}

std::size_t working_bytes(std::span<const std::string_view> pieces) {
  // The library's node, ours, and its text in a response. A byte of the source makes at most one.
  constexpr std::size_t kBytesPerNode = 512;
  const std::string source = join(pieces);
  return (source.size() + std::min(most_cells(source), kMaxCells)) * kBytesPerNode;
}

}  // namespace fresco::markdown
