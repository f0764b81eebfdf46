#pragma once

#include <histedit.h>

#include <optional>
#include <string>

#include "base/handle.h"

namespace fresco::cli {

/// Reads standard input by the line: on a terminal, with editing and this run's history.
class LineEditor {
 public:
  LineEditor();

  /// Returns a line without its line break. Returns nothing at the end of the input, and an empty line after a signal.
  std::optional<std::string> read(const char* prompt);

 private:
  Handle<History*, history_end> history_;
  Handle<EditLine*, el_end> editor_;  // null without a terminal
};

}  // namespace fresco::cli
