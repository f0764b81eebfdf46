// Standard output and standard error. On a terminal, control characters in text never get through.
#pragma once

#include <fmt/format.h>
#include <termios.h>

#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <string_view>

namespace fresco::cli {

/// Thrown when the reader of standard output has closed the pipe.
class OutputClosed : public std::exception {};

/// Writes to standard output, and flushes it.
void write_output(std::string_view text);

/// Writes to standard error.
void write_note(std::string_view text);

/// Writes an error to standard error, as one line.
void report_error(std::string_view message);

/// Replaces the current line of standard error, if that is a terminal. Empty text clears it.
void show_status(std::string_view text);

struct ScreenSize {
  int columns;
  int rows;
};

/// Whether standard output is a terminal that can move its cursor.
[[nodiscard]] bool can_redraw();
[[nodiscard]] bool wants_colour();
[[nodiscard]] ScreenSize screen_size();
/// The columns that a character takes.
[[nodiscard]] int width_of(char32_t character);

/// Writes to standard output without filtering escape codes. Any text in the drawing must be `printable`.
void write_drawing(std::string_view drawing);

/// Writes an escape code to standard error, if that is a terminal that knows such codes.
void set_terminal_mode(std::string_view code);

/// While it lives, Ctrl-C does not make the terminal drop the output that is on its way. Half a drawing would leave
/// the cursor in the wrong line.
class WholeDrawings {
 public:
  WholeDrawings();
  WholeDrawings(const WholeDrawings&) = delete;
  WholeDrawings& operator=(const WholeDrawings&) = delete;
  ~WholeDrawings();

 private:
  std::optional<termios> before_;
};

using ByteProgress = std::function<void(std::size_t done_bytes, std::size_t total_bytes)>;

/// Draws a bar if standard error is a terminal, and clears it at the end. Otherwise, if `logged` is set, it writes a
/// line every 10%.
ByteProgress progress_bar(const std::string& label, bool logged = false);

/// One line of a report.
template <class... Args>
std::string labelled(std::string_view label, fmt::format_string<Args...> format, Args&&... args) {
  return fmt::format("{:<10}{}\n", label, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace fresco::cli
