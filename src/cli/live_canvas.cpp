#include "cli/live_canvas.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "cli/typesetter.h"
#include "markdown/markdown.h"

namespace fresco::cli {
namespace {

constexpr std::string_view kEraseDown = "\r\x1B[J";
// Wrapping is off while a draft is drawn. A terminal may draw an emoji wider than `wcwidth` says, and a wrapped line
// would then misplace the cursor.
constexpr std::string_view kWrapOff = "\x1B[?7l";
constexpr std::string_view kWrapOn = "\x1B[?7h";

/// The last column stays free, as terminals differ in what they do once it is written.
int usable_columns(ScreenSize screen) { return screen.columns - 1; }

Style style_of(const DraftSpan& span) {
  return {.settled = span.settled, .colour = span.thought ? Colour::cyan : Colour::plain};
}

void extend(std::vector<Line>& lines, std::vector<Line> more) { std::ranges::move(more, std::back_inserter(lines)); }

}  // namespace

std::string LiveCanvas::show(std::span<const DraftSpan> draft, ScreenSize screen) const {
  const int columns = usable_columns(screen);
  LiveCanvas trial = *this;
  std::vector<Line> lines;
  for (const DraftSpan& span : draft) {
    extend(lines, trial.switch_to(span, columns, false));
    if (trial.is_in_markdown()) {
      trial.draft_.push_back(span);
    } else {
      append(trial.open_text_, span.text, style_of(span));
    }
  }
  extend(lines, trial.open_lines(columns, false));

  // The cursor cannot move up past the top of the screen. If the open lines alone would fill it, the first ones give
  // way.
  const std::ptrdiff_t rows = std::max(screen.rows - 1, 1);
  if (const std::ptrdiff_t excess = std::ssize(lines) - rows; excess > 0) {
    const std::ptrdiff_t hidden = std::ssize(open_lines(columns, false)) - std::max<std::ptrdiff_t>(rows / 2, 1);
    lines.erase(lines.begin(), lines.begin() + std::clamp<std::ptrdiff_t>(hidden, 0, excess));
    lines.resize(rows);
  }

  std::string drawing = fmt::format("{}{}{}", kEraseDown, kWrapOff, print(lines));
  if (!lines.empty()) drawing.pop_back();  // the last line break
  if (lines.size() > 1) drawing += fmt::format("\x1B[{}A", lines.size() - 1);
  return fmt::format("{}\r{}", drawing, kWrapOn);
}

std::string LiveCanvas::commit(const DraftSpan& text, ScreenSize screen) {
  std::vector<Line> lines = switch_to(text, usable_columns(screen), true);
  if (is_in_markdown() && !markdown::is_within_limits(markdown_ + text.text)) {
    // The text would be cut into other passages than those that were printed, so the rest is shown as it is.
    extend(lines, open_lines(usable_columns(screen), true));
    *this = LiveCanvas(Look::coloured);
  }
  if (is_in_markdown()) {
    markdown_ += text.text;
  } else {
    append(open_text_, text.text, style_of(text));
  }
  extend(lines, take_finished_lines(usable_columns(screen)));
  return fmt::format("{}{}{}", kEraseDown, print(lines), show({}, screen));
}

std::string LiveCanvas::finish(ScreenSize screen) const {
  return fmt::format("{}{}", kEraseDown, print(open_lines(usable_columns(screen), true)));
}

std::vector<Line> LiveCanvas::switch_to(const DraftSpan& span, int columns, bool is_final) {
  if (span.thought == in_thought_) return {};
  std::vector<Line> lines = open_lines(columns, is_final);
  *this = LiveCanvas(look_);
  in_thought_ = span.thought;
  if (in_thought_) {
    append(open_text_, "Thinking: ", style_of(span));
  } else {
    lines.emplace_back();
  }
  return lines;
}

std::vector<Line> LiveCanvas::open_lines(int columns, bool is_final) const {
  if (is_in_markdown()) {
    return typeset(markdown_, draft_,
                   {.columns = columns, .wraps_code = !is_final, .first_passage = printed_passages_});
  }
  std::vector<Line> lines = wrap(open_text_, columns);
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

std::vector<Line> LiveCanvas::take_finished_lines(int columns) {
  if (is_in_markdown()) {
    const std::size_t finished = count_finished_passages(markdown_);
    if (finished <= printed_passages_) return {};
    const std::size_t first = std::exchange(printed_passages_, finished);
    return typeset(markdown_, {},
                   {.columns = columns, .wraps_code = false, .first_passage = first, .end_passage = finished});
  }
  std::vector<Line> lines = wrap(open_text_, columns);
  open_text_ = std::move(lines.back());
  lines.pop_back();
  return lines;
}

std::string LiveCanvas::print(const std::vector<Line>& lines) const {
  std::string text;
  for (const Line& line : lines) text += paint(line, look_ != Look::plain) + "\n";
  return text;
}

}  // namespace fresco::cli
