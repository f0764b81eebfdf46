#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/host.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/line_editor.h"
#include "cli/models.h"
#include "cli/reply_printer.h"
#include "cli/signals.h"
#include "server/flag_names.h"

namespace fresco::cli {
namespace {

constexpr std::string_view kHelp =
    "/image FILE adds a picture to the next message, /clear starts anew, and /exit or Ctrl-D leaves.\n"
    "Ctrl-C stops a reply. A line that ends in \\ goes on.\n";

/// Unquotes a path as a shell would, since a terminal quotes the name of a file that is dropped on it.
std::string unquoted_path(std::string_view text) {
  const bool quoted = text.size() > 1 && text.front() == text.back() && (text.front() == '\'' || text.front() == '"');
  const std::string path = quoted ? std::string(text.substr(1, text.size() - 2)) : replace_all(text, "\\ ", " ");
  return path.starts_with("~/") ? environment_variable("HOME").value_or("~") + path.substr(1) : path;
}

class Chat {
 public:
  Chat(Engine& engine, const ChatCommand& command) : engine_(engine), command_(command) { clear(); }

  /// Handles one entry, and returns whether the chat goes on. If it throws, the conversation is unchanged.
  bool take(std::string_view entry) {
    const std::string_view word = entry.substr(0, entry.find_first_of(" \t\n"));
    const bool is_command =
        word.starts_with('/') && word.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) == std::string_view::npos;
    if (!is_command) {
      if (!entry.empty()) answer(entry);
    } else if (word == "/image") {
      attach(trim(entry.substr(word.size())));
    } else if (word == "/clear") {
      clear();
      write_note("[The conversation is cleared]\n");
    } else if (word == "/help") {
      write_note(kHelp);
    } else if (word != "/exit") {
      throw UsageError(fmt::format("there is no command {}; see /help", word));
    }
    return word != "/exit";
  }

 private:
  void clear() {
    messages_.clear();
    images_.clear();
    if (command_.system) messages_.push_back({.role = Role::system, .content = *command_.system});
  }

  void attach(std::string_view path) {
    if (path.empty()) throw UsageError("/image has no file; give one, as in /image photo.jpg");
    Image image = read_image_file(unquoted_path(path));
    // Reading it now keeps a bad file out of every later message.
    const Tokens alone = engine_.prompt_tokens({.prompt = std::string("<|image|>"), .images = {image}});
    write_note(fmt::format("[The next message has {}, in about {} tokens]\n", image.name, alone.size()));
    images_.emplace_back(std::move(image));
  }

  void answer(std::string_view text) {
    std::vector<Message> messages = messages_;
    std::vector<Part> parts = images_;
    parts.emplace_back(std::string(text));
    messages.push_back({.role = Role::user, .content = std::move(parts)});
    Stream stream = engine_.submit({.prompt = messages,
                                    .thinking = command_.thinking.value_or(true),
                                    .drafts = can_redraw(),
                                    .sampling = command_.sampling});
    const Reply reply = print_reply(stream, {.live = true});
    if (reply.finished.reason == FinishReason::cancelled) write_note("[Stopped]\n");
    report_cut(reply.finished, command_.sampling, engine_.context_tokens());
    report_speed(reply.finished.usage);
    if (reply.text.empty()) return;
    messages.push_back({.role = Role::assistant, .content = reply.text});
    messages_ = std::move(messages);
    images_.clear();
  }

  Engine& engine_;
  const ChatCommand& command_;
  std::vector<Message> messages_;
  std::vector<Part> images_;  // for the next message
};

/// Reads one entry, joining lines that end in a backslash. A signal discards the lines that were read so far.
std::optional<std::string> read_entry(LineEditor& editor) {
  std::optional<std::string> entry = editor.read("> ");
  while (entry && entry->ends_with('\\')) {
    entry->back() = '\n';
    const std::optional<std::string> more = editor.read("  ");
    if (stop_requested()) return "";
    *entry += more.value_or("");
  }
  return entry;
}

}  // namespace

ExitCode run(const ChatCommand& command) {
  if (command.system) require_utf8(*command.system, "--system");
  // A script's later lines may depend on an earlier one, so without a terminal an error or a signal ends the program.
  const bool interactive = isatty(STDIN_FILENO) == 1;
  Engine engine = load_engine(choose_model(command.model, command.engine), command.engine, interactive);
  Chat chat(engine, command);
  LineEditor editor;
  if (interactive) write_note(kHelp);
  while (const std::optional<std::string> entry = read_entry(editor)) {
    if (take_stop_signal() == SIGTERM) return kInterrupted;  // this also clears a Ctrl-C typed at the prompt
    try {
      if (!chat.take(trim(*entry))) break;
    } catch (const std::runtime_error& error) {
      if (!interactive || engine.failed()) throw;
      report_error(server::with_flag_names(error.what()));
    }
    if (take_stop_signal() == SIGTERM) return kInterrupted;
  }
  return kSuccess;
}

}  // namespace fresco::cli
