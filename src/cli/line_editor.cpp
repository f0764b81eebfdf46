#include "cli/line_editor.h"

#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "base/text.h"
#include "cli/inputs.h"
#include "cli/signals.h"

namespace fresco::cli {
namespace {

constexpr int kHistoryLines = 1000;

const char* prompt_of(EditLine* editor) {
  const char* prompt = nullptr;
  el_get(editor, EL_CLIENTDATA, &prompt);
  return prompt;
}

}  // namespace

LineEditor::LineEditor() {
  if (isatty(STDIN_FILENO) != 1) return;
  history_.reset(history_init());
  // Without a description of the terminal, libedit edits with backspaces alone. That works, and needs no warning.
  const Handle<std::FILE*, std::fclose> silence(std::fopen("/dev/null", "w"));
  editor_.reset(el_init("fresco", stdin, stderr, silence ? silence.get() : stderr));
  el_set(editor_.get(), EL_SETFP, STDERR_FILENO, stderr);
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, kHistoryLines);
  el_set(editor_.get(), EL_HIST, history, history_.get());
  el_set(editor_.get(), EL_EDITOR, "emacs");
  el_set(editor_.get(), EL_SIGNAL, 1);
  el_set(editor_.get(), EL_PROMPT, prompt_of);
  el_source(editor_.get(), nullptr);
}

std::optional<std::string> LineEditor::read(const char* prompt) {
  std::string line;
  if (!editor_) {
    if (!std::getline(std::cin, line)) return {};
    line = as_text(line + "\n", "standard input");
  } else {
    el_set(editor_.get(), EL_CLIENTDATA, prompt);
    int count = 0;
    const char* typed = el_gets(editor_.get(), &count);
    if (typed == nullptr) {
      write_note("\n");
      return stop_requested() ? std::optional(line) : std::nullopt;
    }
    line = typed;
    HistEvent event;
    if (!trim(line).empty()) history(history_.get(), &event, H_ENTER, typed);
  }
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

}  // namespace fresco::cli
