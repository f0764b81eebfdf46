#include "cli/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <memory>
#include <system_error>

#include "base/numbers.h"
#include "base/text.h"

namespace fresco::cli {
namespace {

bool is_terminal(std::FILE* file) { return isatty(fileno(file)) == 1; }

bool write_raw(std::FILE* file, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

bool write_text(std::FILE* file, std::string_view text) {
  return is_terminal(file) ? write_raw(file, printable(replace_all(text, "\r\n", "\n"))) : write_raw(file, text);
}

}  // namespace

void write_output(std::string_view text) {
  if (write_text(stdout, text)) return;
  if (errno == EPIPE) throw OutputClosed();
  throw std::system_error(errno, std::system_category(), "cannot write to standard output");
}

void write_note(std::string_view text) { write_text(stderr, text); }

void report_error(std::string_view message) {
  write_raw(stderr, fmt::format("fresco: {}\n", printable(replace_all(message, "\n", " "))));
}

void show_status(std::string_view text) {
  if (is_terminal(stderr)) write_raw(stderr, fmt::format("\r\x1B[K{}", text));
}

ByteProgress progress_bar(const std::string& label, bool logged) {
  namespace option = indicators::option;
  const auto bar = std::make_shared<indicators::ProgressBar>(option::BarWidth{30}, option::PrefixText{label + " "},
                                                             option::Stream{std::cerr});
  return [=, shown = std::size_t{0}](std::size_t done, std::size_t total) mutable {
    const std::size_t percent = done == total ? 100 : 100 * done / total;
    const std::size_t before = std::exchange(shown, percent);
    const auto amount = [&] { return fmt::format("{:.1f} of {:.1f} GB", gigabytes(done), gigabytes(total)); };
    if (!is_terminal(stderr)) {
      if (logged && percent / 10 > before / 10) write_note(fmt::format("{}: {}%, {}\n", label, percent, amount()));
    } else if (done == total) {
      show_status("");
    } else if (percent != before) {
      bar->set_option(option::PostfixText{amount()});
      bar->set_progress(percent);
    }
  };
}

}  // namespace fresco::cli
