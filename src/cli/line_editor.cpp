#include "cli/line_editor.h"

#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <utility>

#include "base/text.h"
#include "cli/inputs.h"
#include "cli/signals.h"

namespace fresco::cli {
namespace {

constexpr int kHistoryLines = 1000;

// In bracketed paste mode, a terminal sends ESC [200~ before a paste and ESC [201~ after it.
constexpr std::string_view kBracketPastes = "\x1B[?2004h";
constexpr std::string_view kStopBracketingPastes = "\x1B[?2004l";
constexpr std::u32string_view kPasteEnd = U"\x1B[201~";

bool has_vi_keys(EditLine* editor) {
  const char* keys = "";
  el_get(editor, EL_EDITOR, &keys);
  return std::string_view(keys) == "vi";
}

/// Reads the rest of a paste. A line break may come as CR, LF or both, and libedit has the terminal swap the two.
std::u32string read_paste(EditLine* editor) {
  std::u32string text;
  wchar_t other_half = 0;  // of the line break that has just been read
  for (wchar_t character = 0; !text.ends_with(kPasteEnd) && el_wgetc(editor, &character) == 1;) {
    if (character == std::exchange(other_half, 0)) continue;  // this also skips NUL
    if (character == '\n' || character == '\r') other_half = character == '\n' ? '\r' : '\n';
    text += character == '\r' ? U'\n' : static_cast<char32_t>(character);
  }
  if (text.ends_with(kPasteEnd)) text.erase(text.size() - kPasteEnd.size());
  return text;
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
  el_set(editor_.get(), EL_CLIENTDATA, this);
  el_set(editor_.get(), EL_PROMPT, prompt_of);
  el_source(editor_.get(), nullptr);
  bind_paste();
}

LineEditor::~LineEditor() {
  if (editor_) set_terminal_mode(kStopBracketingPastes);
}

LineEditor& LineEditor::owner_of(EditLine* editor) {
  LineEditor* owner = nullptr;
  el_get(editor, EL_CLIENTDATA, &owner);
  return *owner;
}

const char* LineEditor::prompt_of(EditLine* editor) { return owner_of(editor).prompt_; }

// With vi's keys, the ESC has already left insert mode, so the rest of the sequence is bound in command mode.
void LineEditor::bind_paste() {
  el_set(editor_.get(), EL_ADDFN, "insert-paste", "Insert a bracketed paste", insert_paste);
  if (has_vi_keys(editor_.get())) {
    el_set(editor_.get(), EL_BIND, "-a", "[200~", "insert-paste", nullptr);
  } else {
    el_set(editor_.get(), EL_BIND, "\x1B[200~", "insert-paste", nullptr);
  }
}

unsigned char LineEditor::insert_paste(EditLine* editor, int /*key*/) {
  const std::u32string paste = read_paste(editor);
  if (stop_requested()) return CC_EOF;
  LineEditor& owner = owner_of(editor);
  owner.last_paste_ = to_utf8(paste);
  const bool is_vi = has_vi_keys(editor);
  const bool is_at_start = el_cursor(editor, is_vi ? 1 : 0) == 0;  // leaving insert mode moved the cursor back
  if (is_at_start) owner.starts_with_block_ = trim(owner.last_paste_).find('\n') != std::string_view::npos;
  el_winsertstr(editor, std::wstring(paste.begin(), paste.end()).c_str());
  if (is_vi) {
    el_cursor(editor, -1);
    el_push(editor, "a");  // appends after the paste
  }
  return CC_REFRESH;
}

std::optional<Entry> LineEditor::read() {
  starts_with_block_ = false;
  std::optional<std::string> line = read_line("> ");
  if (!line) return {};
  Entry entry{*line, starts_with_block_};
  while (line && line->ends_with('\\') && (last_paste_.empty() || !line->ends_with(last_paste_))) {
    entry.text.back() = '\n';
    line = read_line("  ");
    if (stop_requested()) return Entry{};
    entry.text += line.value_or("");
  }
  return entry;
}

std::optional<std::string> LineEditor::read_line(const char* prompt) {
  std::string line;
  if (!editor_) {
    if (!std::getline(std::cin, line)) return {};
    line = as_text(line + "\n", "standard input");
  } else {
    prompt_ = prompt;
    last_paste_.clear();
    // The mode stays on during a reply, so that an early paste is one message too. A shell turns it off after Ctrl-Z.
    set_terminal_mode(kBracketPastes);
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
