#include "cli/live_canvas.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/text.h"

namespace fresco::cli {
namespace {

constexpr std::string_view kEraseDown = "\r\x1B[J";
// Wrapping is off while a draft is drawn. A terminal may draw an emoji wider than `wcwidth` says, and a wrapped line
// would then misplace the cursor.
constexpr std::string_view kWrapOff = "\x1B[?7l";
constexpr std::string_view kWrapOn = "\x1B[?7h";

/// Returns a cell's SGR parameters: a thought is cyan (36), and text that is not settled is dim (2).
std::string_view style_of(bool thought, bool settled) {
  if (thought) return settled ? "0;36" : "0;2;36";
  return settled ? "0" : "0;2";
}

}  // namespace

std::string LiveCanvas::show(std::span<const DraftSpan> draft, ScreenSize screen) const {
  bool in_thought = in_thought_;
  std::vector<Line> lines = lay_out(draft, screen.columns, in_thought);
  // the cursor cannot move up past the top of the screen
  lines.resize(std::min<std::size_t>(lines.size(), std::max(screen.rows - 1, 1)));
  std::string drawing = fmt::format("{}{}{}", kEraseDown, kWrapOff, paint(lines.front()));
  for (const Line& line : std::span(lines).subspan(1)) drawing += "\n" + paint(line);
  if (lines.size() > 1) drawing += fmt::format("\x1B[{}A", lines.size() - 1);
  return fmt::format("{}\r{}", drawing, kWrapOn);
}

std::string LiveCanvas::commit(std::span<const DraftSpan> text, ScreenSize screen) {
  std::vector<Line> lines = lay_out(text, screen.columns, in_thought_);
  open_line_ = std::move(lines.back());
  lines.pop_back();
  std::string drawing(kEraseDown);
  for (const Line& line : lines) drawing += paint(line) + "\n";
  return drawing + show({}, screen);
}

std::string LiveCanvas::finish() const {
  return fmt::format("{}{}{}", kEraseDown, paint(open_line_), open_line_.empty() ? "" : "\n");
}

std::vector<LiveCanvas::Line> LiveCanvas::lay_out(std::span<const DraftSpan> spans, int columns,
                                                  bool& in_thought) const {
  std::vector<Line> lines(1);
  for (const Cell& cell : open_line_) add(lines, cell, columns);
  for (const DraftSpan& span : spans) {
    std::string text = replace_all(replace_all(span.text, "\r", ""), "\t", "    ");
    if (std::exchange(in_thought, span.thought) != span.thought) {
      if (!lines.back().empty()) lines.emplace_back();
      text.insert(0, span.thought ? "Thinking: " : "\n");
    }
    for (const char32_t character : to_code_points(printable(text)))
      add(lines, {character, width_of(character), span.settled, span.thought}, columns);
  }
  return lines;
}

// The last column stays free, as terminals differ in what they do once it is written.
void LiveCanvas::add(std::vector<Line>& lines, const Cell& cell, int columns) {
  Line& line = lines.back();
  const int used =
      std::transform_reduce(line.begin(), line.end(), 0, std::plus{}, [](const Cell& each) { return each.width; });
  if (cell.character != '\n' && (used + cell.width < columns || line.empty())) {
    line.push_back(cell);
  } else if (cell.character == '\n' || cell.character == ' ') {
    lines.emplace_back();
  } else {
    // Text in wide characters may break anywhere.
    const auto backwards = std::views::reverse(line);
    const auto gap =
        std::ranges::find_if(backwards, [](const Cell& each) { return each.character == ' ' || each.width > 1; });
    const auto word = gap == backwards.end() || cell.width > 1 ? line.end() : gap.base();
    Line next(word, line.end());
    line.erase(word, line.end());
    next.push_back(cell);
    lines.push_back(std::move(next));
  }
}

std::string LiveCanvas::paint(const Line& line) const {
  std::string painted;
  std::string_view style = "0";
  for (const Cell& cell : line) {
    const std::string_view wanted = style_of(cell.thought, cell.settled);
    if (colour_ && std::exchange(style, wanted) != wanted) painted += fmt::format("\x1B[{}m", wanted);
    const bool hidden = !colour_ && !cell.settled && cell.character != ' ';
    painted += hidden ? std::string(cell.width, '.') : to_utf8({&cell.character, 1});
  }
  return style == "0" ? painted : painted + "\x1B[0m";
}

}  // namespace fresco::cli
