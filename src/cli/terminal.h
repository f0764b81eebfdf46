// Standard output and standard error. On a terminal, control characters in text never get through.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <string_view>

namespace fresco::cli {

/// Whoever read standard output has gone.
class OutputClosed : public std::exception {};

/// To standard output, at once.
void write_output(std::string_view text);

/// To standard error.
void write_note(std::string_view text);

/// As one line.
void report_error(std::string_view message);

/// Replaces the current line of standard error, if that is a terminal. Empty text clears it.
void show_status(std::string_view text);

/// For `EngineOptions::on_load`: draws a bar if standard error is a terminal, and clears it at the end.
std::function<void(std::size_t, std::size_t)> loading_bar();

}  // namespace fresco::cli
