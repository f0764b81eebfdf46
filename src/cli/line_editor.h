#pragma once

#include <histedit.h>

#include <optional>
#include <string>

#include "base/handle.h"

namespace fresco::cli {

/// What the user sent with Enter.
struct Entry {
  std::string text;
  bool is_pasted_block = false;  ///< Whether it starts with a paste of several lines.
};

/// Reads standard input by the line: on a terminal, with editing and this run's history. A paste is inserted as it is,
/// with its tabs and line breaks.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// Reads an entry, joining lines that end in a typed backslash. Returns nothing at the end of the input, and an empty
  /// entry after a signal.
  std::optional<Entry> read();

 private:
  static LineEditor& owner_of(EditLine* editor);
  static const char* prompt_of(EditLine* editor);
  static unsigned char insert_paste(EditLine* editor, int key);
  void bind_paste();
  std::optional<std::string> read_line(const char* prompt);

  Handle<History*, history_end> history_;
  Handle<EditLine*, el_end> editor_;  // null without a terminal
  const char* prompt_ = "";
  std::string last_paste_;  // into the line that is being read
  bool starts_with_block_ = false;
};

}  // namespace fresco::cli
