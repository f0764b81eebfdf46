// Styled text for the terminal, one character to a cell.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fresco::cli {

/// The values are SGR parameters.
enum class Colour : std::uint8_t { plain = 0, green = 32, magenta = 35, cyan = 36 };

struct Style {
  bool settled = true;  ///< Text that is not settled is dim.
  bool bold = false;
  bool italic = false;
  bool underlined = false;
  bool struck = false;
  Colour colour = Colour::plain;

  bool operator==(const Style&) const = default;
};

struct Cell {
  char32_t character;
  Style style;
};

using Line = std::vector<Cell>;

/// Appends text as `printable` shows it. A tab becomes spaces, and line breaks stay for `wrap`.
void append(Line& line, std::string_view text, const Style& style = {});

[[nodiscard]] int columns_of(const Line& line);

/// Breaks text at its line breaks, and at spaces so that no line is wider than `columns`. It returns at least one line.
[[nodiscard]] std::vector<Line> wrap(const Line& text, int columns);

/// Returns a line's text with its escape codes. Without colour there are none, and an unsettled character is a dot.
[[nodiscard]] std::string paint(const Line& line, bool colour);

}  // namespace fresco::cli
