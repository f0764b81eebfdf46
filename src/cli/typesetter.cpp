#include "cli/typesetter.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <utility>

#include "markdown/markdown.h"

namespace fresco::cli {
namespace {

using markdown::Alignment;
using markdown::Kind;
using markdown::Node;

/// Margins and a table's other columns never squeeze text into fewer columns than this.
constexpr int kLeastColumns = 4;
constexpr std::string_view kColumnGap = " │ ";
constexpr int kColumnGapWidth = 3;

Line repeated(char32_t character, int count) { return Line(std::max(count, 0), Cell{character}); }

void extend(Line& line, const Line& more) { line.insert(line.end(), more.begin(), more.end()); }

std::string plain_text(const Node& node) {
  std::string text = node.kind == Kind::text ? node.text : "";
  for (const Node& child : node.children) text += plain_text(child);
  return text;
}

/// Narrows the widest columns until the table fits.
void fit_columns(std::vector<int>& widths, int columns) {
  const int room = columns - (static_cast<int>(widths.size()) - 1) * kColumnGapWidth;
  for (int most = columns; most >= kLeastColumns && std::reduce(widths.begin(), widths.end()) > room; --most) {
    for (int& width : widths) width = std::min(width, most);
  }
}

void add_aligned(Line& line, const Line& text, int width, Alignment alignment) {
  const int spare = width - columns_of(text);
  int before = alignment == Alignment::right ? spare : 0;
  if (alignment == Alignment::centre) before = spare / 2;
  extend(line, repeated(' ', before));
  extend(line, text);
  extend(line, repeated(' ', spare - before));
}

/// Lays out one row, whose cells may each take several lines.
void add_row(const Node& row, const std::vector<Line>& texts, const std::vector<int>& widths,
             std::vector<Line>& lines) {
  std::vector<std::vector<Line>> cells;
  std::size_t height = 0;
  for (std::size_t column = 0; column < texts.size(); ++column) {
    height = std::max(height, cells.emplace_back(wrap(texts[column], widths[column])).size());
  }
  for (std::size_t index = 0; index < height; ++index) {
    Line& line = lines.emplace_back();
    for (std::size_t column = 0; column < cells.size(); ++column) {
      cells[column].resize(height);
      if (column > 0) append(line, kColumnGap);
      add_aligned(line, cells[column][index], widths[column], row.children[column].alignment);
    }
  }
}

Line header_rule(const std::vector<int>& widths) {
  Line rule;
  for (const int width : widths) {
    if (!rule.empty()) append(rule, "─┼─");
    extend(rule, repeated(U'─', width));
  }
  return rule;
}

class Typesetter {
 public:
  Typesetter(std::span<const DraftSpan> draft, const Typesetting& how) : draft_(draft), how_(how) {}

  void add_blocks(const Node& parent, bool is_tight = false) {
    for (const Node& block : parent.children) {
      if (!is_tight && &block != &parent.children.front()) wants_gap_ = true;
      add_block(block);
    }
  }

  [[nodiscard]] std::size_t passages() const { return passages_; }
  std::vector<Line> lines() && { return std::move(lines_); }

 private:
  /// What a quote or a list item puts before its next line, and before those after that.
  struct Margin {
    std::string next;
    std::string later;
  };

  void add_block(const Node& block) {
    if (block.kind == Kind::quote) {
      add_inside({"│ ", "│ "}, block, false);
    } else if (block.kind == Kind::list) {
      add_list(block);
    } else if (block.kind == Kind::code_block) {
      add_code(block);
    } else if (block.kind == Kind::table) {
      add_passage([&](int columns) { return table_lines(block, columns); });
    } else if (block.kind == Kind::rule) {
      add_passage([](int columns) { return std::vector<Line>{repeated(U'─', columns)}; });
    } else {
      const Style heading{.bold = true, .underlined = block.level == 1, .colour = Colour::magenta};
      const Style style = block.kind == Kind::heading ? heading : Style{};
      add_passage([&](int columns) { return wrap(cells_of(block, style), columns); });
    }
  }

  void add_inside(Margin margin, const Node& container, bool is_tight) {
    margins_.push_back(std::move(margin));
    add_blocks(container, is_tight);
    if (container.children.empty()) add_passage([](int /*columns*/) { return std::vector<Line>(1); });
    margins_.pop_back();
  }

  void add_list(const Node& list) {
    for (int index = 0; index < std::ssize(list.children); ++index) {
      if (index > 0 && !list.is_tight) wants_gap_ = true;
      const std::string number = list.first_number ? fmt::format("{}. ", *list.first_number + index) : "";
      const Margin margin = number.empty() ? Margin{"• ", "  "} : Margin{number, std::string(number.size(), ' ')};
      add_inside(margin, list.children[index], list.is_tight);
    }
  }

  void add_code(const Node& block) {
    for (const Line& line : wrap(cells_of(block, {.colour = Colour::green}), std::numeric_limits<int>::max())) {
      add_passage([&](int columns) { return how_.wraps_code ? wrap(line, columns) : std::vector<Line>{line}; });
    }
  }

  /// `lay_out` gets the columns that the margins leave. It is only called for a passage that is wanted.
  void add_passage(const std::function<std::vector<Line>(int columns)>& lay_out) {
    const bool is_wanted = passages_ >= how_.first_passage && passages_ < how_.end_passage;
    const bool has_gap = std::exchange(wants_gap_, false);
    passages_ += 1;
    Line margin = take_margin();
    if (!is_wanted) return;
    if (has_gap) lines_.emplace_back();
    for (const Line& line : lay_out(std::max(how_.columns - columns_of(margin), kLeastColumns))) {
      extend(lines_.emplace_back(std::exchange(margin, take_margin())), line);
    }
  }

  Line take_margin() {
    Line line;
    for (Margin& margin : margins_) append(line, std::exchange(margin.next, margin.later));
    return line;
  }

  [[nodiscard]] std::vector<Line> table_lines(const Node& table, int columns) const {
    std::vector<int> widths(table.children.front().children.size(), 1);
    std::vector<std::vector<Line>> texts;
    for (const Node& row : table.children) {
      const Style style{.bold = texts.empty()};
      std::vector<Line>& cells = texts.emplace_back();
      for (const Node& cell : row.children) {
        int& width = widths[cells.size()];
        const Line& text = cells.emplace_back(cells_of(cell, style));
        for (const Line& line : wrap(text, columns)) width = std::max(width, columns_of(line));
      }
    }
    fit_columns(widths, columns);

    std::vector<Line> lines;
    for (std::size_t row = 0; row < texts.size(); ++row) {
      add_row(table.children[row], texts[row], widths, lines);
      if (row == 0) lines.push_back(header_rule(widths));
    }
    return lines;
  }

  [[nodiscard]] Line cells_of(const Node& node, Style style) const {
    Line cells;
    if (node.kind == Kind::text) {
      style.settled = node.piece == 0 || draft_[node.piece - 1].settled;
      append(cells, node.text, style);
      return cells;
    }
    const Style outer = style;
    if (node.kind == Kind::emphasis) style.italic = true;
    if (node.kind == Kind::strong) style.bold = true;
    if (node.kind == Kind::strikethrough) style.struck = true;
    if (node.kind == Kind::link) style.underlined = true;
    if (node.kind == Kind::code) style.colour = Colour::green;
    for (const Node& child : node.children) extend(cells, cells_of(child, style));
    if (node.kind == Kind::link && !is_own_label(node)) append(cells, fmt::format(" ({})", node.text), outer);
    return cells;
  }

  static bool is_own_label(const Node& link) {
    const std::string label = plain_text(link);
    return link.text == label || link.text == "http://" + label || link.text == "mailto:" + label;
  }

  std::span<const DraftSpan> draft_;
  Typesetting how_;
  std::vector<Margin> margins_;
  std::vector<Line> lines_;
  std::size_t passages_ = 0;
  bool wants_gap_ = false;
};

}  // namespace

std::vector<Line> typeset(std::string_view committed, std::span<const DraftSpan> draft, const Typesetting& how) {
  std::vector<std::string_view> pieces{committed};
  for (const DraftSpan& span : draft) pieces.emplace_back(span.text);
  Typesetter typesetter(draft, how);
  typesetter.add_blocks(markdown::parse(pieces));
  return std::move(typesetter).lines();
}

// The start of a line may look like another block than the whole line is, so an unfinished line is left out.
std::size_t count_finished_passages(std::string_view committed) {
  const std::array whole_lines{committed.substr(0, committed.rfind('\n') + 1)};
  Typesetter typesetter({}, {.end_passage = 0});
  typesetter.add_blocks(markdown::parse(whole_lines));
  return std::max<std::size_t>(typesetter.passages(), 1) - 1;
}

}  // namespace fresco::cli
