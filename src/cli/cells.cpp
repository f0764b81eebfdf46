#include "cli/cells.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/text.h"
#include "cli/terminal.h"

namespace fresco::cli {
namespace {

std::string escape_code(const Style& style) {
  std::string code = "\x1B[0";
  if (!style.settled) code += ";2";
  if (style.bold && style.settled) code += ";1";  // terminals differ on which of bold and dim wins
  if (style.italic) code += ";3";
  if (style.underlined) code += ";4";
  if (style.struck) code += ";9";
  if (style.colour != Colour::plain) code += fmt::format(";{}", static_cast<int>(style.colour));
  return code + "m";
}

/// Removes the word that `next` goes on from the end of a full line, and returns it. Wide characters break anywhere.
Line take_last_word(Line& line, const Cell& next) {
  const auto allows_break = [](const Cell& cell) { return cell.character == ' ' || width_of(cell.character) > 1; };
  const auto backwards = std::views::reverse(line);
  const auto gap = std::ranges::find_if(backwards, allows_break);
  const auto start = gap == backwards.end() || allows_break(next) ? line.end() : gap.base();
  Line word(start, line.end());
  line.erase(start, line.end());
  return word;
}

}  // namespace

void append(Line& line, std::string_view text, const Style& style) {
  const std::string spaced = replace_all(replace_all(text, "\r", ""), "\t", "    ");
  for (const char32_t character : to_code_points(printable(spaced))) line.push_back({character, style});
}

int columns_of(const Line& line) {
  int columns = 0;
  for (const Cell& cell : line) columns += width_of(cell.character);
  return columns;
}

std::vector<Line> wrap(const Line& text, int columns) {
  std::vector<Line> lines(1);
  int used = 0;
  for (const Cell& cell : text) {
    const int width = width_of(cell.character);
    const bool is_full = used + width > columns && !lines.back().empty();
    if (cell.character == '\n' || (is_full && cell.character == ' ')) {
      lines.emplace_back();
      used = 0;
      continue;
    }
    if (is_full) {
      lines.push_back(take_last_word(lines.back(), cell));
      used = columns_of(lines.back());
    }
    lines.back().push_back(cell);
    used += width;
  }
  return lines;
}

std::string paint(const Line& line, bool colour) {
  std::string painted;
  Style style;
  for (const Cell& cell : line) {
    if (colour && std::exchange(style, cell.style) != cell.style) painted += escape_code(style);
    const bool hidden = !colour && !cell.style.settled && cell.character != ' ';
    painted += hidden ? std::string(width_of(cell.character), '.') : to_utf8({&cell.character, 1});
  }
  return style == Style{} ? painted : painted + escape_code({});
}

}  // namespace fresco::cli
