#include "cli/terminal.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cwchar>
#include <system_error>
#include <utility>

#include "base/host.h"
#include "base/numbers.h"
#include "base/text.h"

namespace fresco::cli {
namespace {

/// The size that is assumed for a terminal that reports none.
constexpr ScreenSize kDefaultScreen{.columns = 80, .rows = 24};

bool is_terminal(std::FILE* file) { return isatty(fileno(file)) == 1; }

bool moves_cursor(std::FILE* file) { return is_terminal(file) && environment_variable("TERM") != "dumb"; }

ScreenSize size_of(std::FILE* terminal) {
  winsize size{};
  ioctl(fileno(terminal), TIOCGWINSZ, &size);
  return size.ws_col > 0 && size.ws_row > 0 ? ScreenSize{size.ws_col, size.ws_row} : kDefaultScreen;
}

bool write_raw(std::FILE* file, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

bool write_text(std::FILE* file, std::string_view text) {
  return is_terminal(file) ? write_raw(file, printable(replace_all(text, "\r\n", "\n"))) : write_raw(file, text);
}

void require_written(bool written) {
  if (written) return;
  if (errno == EPIPE) throw OutputClosed();
  throw std::system_error(errno, std::system_category(), "cannot write to standard output");
}

}  // namespace

void write_output(std::string_view text) { require_written(write_text(stdout, text)); }

void write_drawing(std::string_view drawing) { require_written(write_raw(stdout, drawing)); }

void set_terminal_mode(std::string_view code) {
  if (moves_cursor(stderr)) write_raw(stderr, code);
}

WholeDrawings::WholeDrawings() {
  termios settings{};
  // A background job would be stopped for changing the terminal's settings.
  if (tcgetpgrp(STDOUT_FILENO) != getpgrp() || tcgetattr(STDOUT_FILENO, &settings) != 0) return;
  before_ = settings;
  settings.c_lflag |= NOFLSH;
  tcsetattr(STDOUT_FILENO, TCSANOW, &settings);
}

WholeDrawings::~WholeDrawings() {
  if (before_) tcsetattr(STDOUT_FILENO, TCSANOW, &*before_);
}

bool can_redraw() { return moves_cursor(stdout); }

bool wants_colour() { return !environment_variable("NO_COLOR"); }

ScreenSize screen_size() { return size_of(stdout); }

int width_of(char32_t character) {
  const int width = wcwidth(static_cast<wchar_t>(character));
  return width < 0 ? 1 : width;
}

void write_note(std::string_view text) { write_text(stderr, text); }

void report_error(std::string_view message) {
  write_raw(stderr, fmt::format("fresco: {}\n", printable(replace_all(message, "\n", " "))));
}

void show_status(std::string_view text) {
  if (moves_cursor(stderr)) write_raw(stderr, fmt::format("\r\x1B[K{:.{}}", text, size_of(stderr).columns - 1));
}

ByteProgress progress_bar(const std::string& label, bool logged) {
  constexpr std::size_t kBarColumns = 30;
  return [=, shown = std::size_t{0}](std::size_t done, std::size_t total) mutable {
    const std::size_t percent = done == total ? 100 : 100 * done / total;
    const std::size_t before = std::exchange(shown, percent);
    const auto amount = [&] { return fmt::format("{:.1f} of {:.1f} GB", gigabytes(done), gigabytes(total)); };
    if (!is_terminal(stderr)) {
      if (logged && percent / 10 > before / 10) write_note(fmt::format("{}: {}%, {}\n", label, percent, amount()));
    } else if (done == total) {
      show_status("");
    } else if (percent != before) {
      const std::string filled(kBarColumns * percent / 100, '=');
      show_status(fmt::format("{} [{:<{}}] {}", label, filled, kBarColumns, amount()));
    }
  };
}

}  // namespace fresco::cli
