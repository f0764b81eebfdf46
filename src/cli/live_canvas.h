#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/terminal.h"
#include "fresco/events.h"

namespace fresco::cli {

/// Draws a reply with its latest draft. Each method returns what to write to the terminal.
///
/// Committed lines that are full scroll away as ordinary output. The cursor rests at the start of the unfinished one,
/// and all from there down is drawn anew each time, so neither scrolling nor resizing can misplace it.
class LiveCanvas {
 public:
  /// Without colour, a character that is not settled is drawn as a dot.
  explicit LiveCanvas(bool colour) : colour_(colour) {}

  [[nodiscard]] std::string show(std::span<const DraftSpan> draft, ScreenSize screen) const;
  std::string commit(std::span<const DraftSpan> text, ScreenSize screen);
  /// Takes the draft away, and ends the line.
  [[nodiscard]] std::string finish() const;

 private:
  struct Cell {
    char32_t character;
    int width;
    bool settled;
    bool thought;
  };
  using Line = std::vector<Cell>;

  /// Lays out `open_line_` followed by `spans`, wrapping at spaces. It updates `in_thought`.
  [[nodiscard]] std::vector<Line> lay_out(std::span<const DraftSpan> spans, int columns, bool& in_thought) const;
  static void add(std::vector<Line>& lines, const Cell& cell, int columns);
  [[nodiscard]] std::string paint(const Line& line) const;

  bool colour_;
  Line open_line_;
  bool in_thought_ = false;
};

}  // namespace fresco::cli
