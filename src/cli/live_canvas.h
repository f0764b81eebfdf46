#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/cells.h"
#include "cli/terminal.h"
#include "fresco/events.h"

namespace fresco::cli {

/// Draws a reply with its latest draft. Each method returns what to write to the terminal.
///
/// Committed lines that can no longer change scroll away as ordinary output. The cursor rests at the start of the open
/// ones, and all from there down is drawn anew each time, so neither scrolling nor resizing can misplace it.
class LiveCanvas {
 public:
  enum class Look : std::uint8_t {
    plain,     ///< No escape code sets a style. A character that is not settled is drawn as a dot.
    coloured,  ///< The thought is cyan, and text that is not settled is dim.
    markdown,  ///< The answer's Markdown is styled too.
  };

  explicit LiveCanvas(Look look) : look_(look) {}

  [[nodiscard]] std::string show(std::span<const DraftSpan> draft, ScreenSize screen) const;
  std::string commit(const DraftSpan& text, ScreenSize screen);
  /// Takes the draft away, and prints the open lines for good.
  [[nodiscard]] std::string finish(ScreenSize screen) const;

 private:
  [[nodiscard]] bool is_in_markdown() const { return look_ == Look::markdown && !in_thought_; }
  /// If `span` passes between thought and answer, this ends the one, returns its last lines, and starts the other.
  std::vector<Line> switch_to(const DraftSpan& span, int columns, bool is_final);
  [[nodiscard]] std::vector<Line> open_lines(int columns, bool is_final) const;
  std::vector<Line> take_finished_lines(int columns);
  [[nodiscard]] std::string print(const std::vector<Line>& lines) const;

  Look look_;
  bool in_thought_ = false;
  Line open_text_;                    // what is not Markdown, from the start of the open line
  std::string markdown_;              // the whole answer, as far as it is committed
  std::vector<DraftSpan> draft_;      // what follows it, in the copy that `show` makes
  std::size_t printed_passages_ = 0;  // of `markdown_`
};

}  // namespace fresco::cli
