#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ranges>
#include <utility>

#include "base/host.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/line_editor.h"
#include "cli/models.h"
#include "cli/outputs.h"
#include "cli/reply_printer.h"
#include "cli/signals.h"
#include "cli/transcript.h"
#include "server/flag_names.h"

namespace fresco::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWelcome = "Type a message, or /help for the commands. Ctrl-D leaves.\n";
constexpr std::string_view kKeys =
    "Ctrl-C stops a reply. A line that ends in \\ goes on, and a paste is one message.\n";

/// Unquotes a path as a shell would, since a terminal quotes the name of a file that is dropped on it.
fs::path unquoted_path(std::string_view text) {
  const bool quoted = text.size() > 1 && text.front() == text.back() && (text.front() == '\'' || text.front() == '"');
  const std::string path = quoted ? std::string(text.substr(1, text.size() - 2)) : replace_all(text, "\\ ", " ");
  return path.starts_with("~/") ? environment_variable("HOME").value_or("~") + path.substr(1) : path;
}

/// Leaves out the first `turns` turns. A turn starts with a user message, so the system message stays.
std::vector<Message> without_turns(std::vector<Message> messages, int turns) {
  const auto first = std::ranges::find(messages, Role::user, &Message::role);
  auto kept = first;
  for (int turn = 0; turn < turns; ++turn)
    kept = std::ranges::find(kept + 1, messages.end(), Role::user, &Message::role);
  messages.erase(first, kept);
  return messages;
}

int count_turns(const std::vector<Message>& messages) {
  return static_cast<int>(std::ranges::count(messages, Role::user, &Message::role));
}

class Chat {
 public:
  Chat(Engine& engine, const ChatCommand& command)
      : engine_(engine), command_(command), thinking_(command.thinking.value_or(true)) {
    conversation_.transcript.set_system(command.system);
  }

  [[nodiscard]] bool has_ended() const { return has_ended_; }

  /// Handles one entry. If it throws, the transcript is unchanged.
  void take(const Entry& entry) {
    if (trim(entry.text).empty()) return;
    const std::string_view word = std::string_view(entry.text).substr(0, entry.text.find_first_of(" \t\n"));
    const auto* command = std::ranges::find(kCommands, word, &Command::name);
    if (entry.is_pasted_block || (command == kCommands.end() && !looks_like_command(word))) {
      ask(entry.text);
    } else if (command == kCommands.end()) {
      throw UsageError(
          fmt::format("there is no command {}; see /help, or start with a space to send it as text", word));
    } else {
      obey(*command, trim(std::string_view(entry.text).substr(word.size())));
    }
  }

 private:
  struct Command {
    std::string_view name;
    std::string_view argument;  ///< It is in brackets if it may be left out.
    std::string_view help;
    void (Chat::*obey)(std::string_view argument);
  };

  /// All that /clear and /load replace.
  struct Conversation {
    Transcript transcript;
    std::vector<Image> images;              // for the next message
    std::optional<std::string> unanswered;  // the last message, if it got no answer
    int forgotten_turns = 0;                // the first turns, which the model no longer sees
    std::optional<fs::path> file;           // the one file that /save may replace
  };

  static const std::array<Command, 10> kCommands;

  static bool looks_like_command(std::string_view word) {
    const bool is_one_word = word.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) == std::string_view::npos;
    std::error_code error;
    return word.starts_with('/') && is_one_word && !fs::exists(word, error);
  }

  void obey(const Command& command, std::string_view argument) {
    if (command.argument.empty() && !argument.empty()) {
      throw UsageError(fmt::format("{} takes nothing after it; start with a space to send it as text", command.name));
    }
    if (command.argument == "FILE" && argument.empty()) {
      throw UsageError(fmt::format("{0} has no file; give one, as in {0} FILE", command.name));
    }
    (this->*command.obey)(argument);
  }

  void help(std::string_view /*nothing*/) {
    for (const Command& command : kCommands) {
      write_note(fmt::format("{:<21}{}\n", fmt::format("{} {}", command.name, command.argument), command.help));
    }
    write_note(kKeys);
  }

  void leave(std::string_view /*nothing*/) { has_ended_ = true; }

  void clear(std::string_view /*nothing*/) {
    const std::optional<std::string> system = conversation_.transcript.system();
    conversation_ = {};
    conversation_.transcript.set_system(system);
    write_note("[The conversation is cleared]\n");
  }

  void attach(std::string_view path) {
    Image image = read_image_file(unquoted_path(path));
    // Reading it now keeps a bad file out of every later message.
    const Tokens alone = engine_.prompt_tokens({.prompt = std::string("<|image|>"), .images = {image}});
    write_note(fmt::format("[The next message has {}, in about {} tokens]\n", image.name, alone.size()));
    conversation_.images.push_back(std::move(image));
  }

  void set_system(std::string_view text) {
    Transcript& transcript = conversation_.transcript;
    if (!text.empty()) transcript.set_system(text == "off" ? std::nullopt : std::optional(std::string(text)));
    const std::optional<std::string> system = transcript.system();
    write_note(system ? fmt::format("[The system message is: {}]\n", *system) : "[There is no system message]\n");
  }

  void set_thinking(std::string_view state) {
    if (!state.empty() && state != "on" && state != "off") throw UsageError("/think takes on or off; give one of them");
    thinking_ = state.empty() ? !thinking_ : state == "on";
    write_note(fmt::format("[Thinking is {}]\n", thinking_ ? "on" : "off"));
  }

  void save(std::string_view name) {
    const fs::path path = fs::weakly_canonical(fs::absolute(unquoted_path(name)));
    if (path != conversation_.file && fs::exists(path)) {
      throw UsageError(fmt::format("{} exists, and this conversation was not saved there; name another file", name));
    }
    replace_file(path, conversation_.transcript.json());
    conversation_.file = path;
    write_note(fmt::format("[Saved {} messages in {}]\n", conversation_.transcript.size(), name));
  }

  void load(std::string_view name) {
    const fs::path path = unquoted_path(name);
    const std::string text = read_conversation_file(path);
    conversation_ = {.transcript = Transcript::parse(text, path)};
    // Saving over a request's body would lose its other members.
    if (trim(text).starts_with('[') && fs::is_regular_file(path)) conversation_.file = fs::canonical(path);
    write_note(fmt::format("[Loaded {} messages]\n", conversation_.transcript.size()));
  }

  /// Forgets the fewest turns that leave half of the context free, but never the last.
  void trim_context(std::string_view /*nothing*/) {
    Transcript transcript = conversation_.transcript;
    if (conversation_.unanswered) transcript.add_question(*conversation_.unanswered, conversation_.images);
    const std::vector<Message> messages = transcript.messages();
    const int context = engine_.context_tokens();
    const int before = conversation_.forgotten_turns;
    const auto choices = std::views::iota(before, std::max(before, count_turns(messages) - 1));
    const auto is_too_long = [&](int turns) { return !fits(without_turns(messages, turns), context / 2); };
    const int turns = before + static_cast<int>(std::ranges::partition_point(choices, is_too_long) - choices.begin());
    if (turns == before) {
      write_note("[There is nothing to trim]\n");
      return;
    }
    if (!fits(without_turns(messages, turns), context)) {
      throw UsageError("the last message alone is too long for the context; shorten it, or raise --ctx-size");
    }
    conversation_.forgotten_turns = turns;
    write_note(fmt::format("[The model no longer sees the first {} of {} turns; /save still keeps them]\n", turns,
                           count_turns(messages)));
    if (conversation_.unanswered) ask(*conversation_.unanswered);
  }

  [[nodiscard]] bool fits(std::vector<Message> messages, int tokens) const try {
    return std::ssize(engine_.prompt_tokens(request_for(std::move(messages)))) <= tokens;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::too_long) throw;
    return false;
  }

  void retry(std::string_view /*nothing*/) {
    retries_ += 1;
    if (conversation_.unanswered) {
      ask(*conversation_.unanswered);
      return;
    }
    Transcript transcript = conversation_.transcript;
    if (!transcript.drop_last_reply()) throw UsageError("there is no message to answer again; send one first");
    answer(std::move(transcript));
  }

  void ask(std::string text) {
    Transcript transcript = conversation_.transcript;
    transcript.add_question(text, conversation_.images);
    conversation_.unanswered = std::move(text);
    if (!answer(std::move(transcript))) return;
    conversation_.unanswered.reset();
    conversation_.images.clear();
  }

  /// Has the model answer `transcript`. If there is an answer, the two become the conversation.
  bool answer(Transcript transcript) {
    Stream stream = submit(without_turns(transcript.messages(), conversation_.forgotten_turns));
    const Reply reply = print_reply(stream, {.live = true, .markdown = true});
    const Usage& usage = reply.finished.usage;
    if (reply.finished.reason == FinishReason::cancelled) write_note("[Stopped]\n");
    report_cut(reply.finished, command_.sampling, engine_.context_tokens());
    if (usage.prompt_tokens + usage.completion_tokens >= engine_.context_tokens()) {
      write_note("[The context is full; /trim makes the model forget the oldest turns, and /clear starts anew]\n");
    }
    report_speed(usage);
    if (reply.text.empty()) return false;
    transcript.add_reply(reply);
    conversation_.transcript = std::move(transcript);
    return true;
  }

  Stream submit(std::vector<Message> messages) {
    const bool has_history = count_turns(messages) > 1;
    try {
      return engine_.submit(request_for(std::move(messages)));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::too_long || !has_history) throw;
      throw Error(ErrorKind::too_long,
                  fmt::format("the conversation has outgrown the context of {} tokens; /trim makes the model forget "
                              "the oldest turns and sends your message again, and /clear starts anew",
                              engine_.context_tokens()));
    }
  }

  [[nodiscard]] Request request_for(std::vector<Message> messages) const {
    Request request{
        .prompt = std::move(messages), .thinking = thinking_, .drafts = can_redraw(), .sampling = command_.sampling};
    if (request.sampling.seed) *request.sampling.seed += retries_;  // or a retry would repeat the reply
    return request;
  }

  Engine& engine_;
  const ChatCommand& command_;
  Conversation conversation_;
  bool thinking_;
  unsigned retries_ = 0;
  bool has_ended_ = false;
};

const std::array<Chat::Command, 10> Chat::kCommands{{
    {"/image", "FILE", "Add a picture to the next message", &Chat::attach},
    {"/system", "[TEXT|off]", "Show, set or remove the system message", &Chat::set_system},
    {"/think", "[on|off]", "Switch whether the model thinks first", &Chat::set_thinking},
    {"/retry", "", "Answer the last message again", &Chat::retry},
    {"/trim", "", "Make the model forget the oldest turns", &Chat::trim_context},
    {"/save", "FILE", "Save the conversation as OpenAI's messages", &Chat::save},
    {"/load", "FILE", "Go on with a saved conversation", &Chat::load},
    {"/clear", "", "Start anew", &Chat::clear},
    {"/help", "", "List these commands", &Chat::help},
    {"/exit", "", "Leave, as Ctrl-D does", &Chat::leave},
}};

}  // namespace

ExitCode run(const ChatCommand& command) {
  if (command.system) require_utf8(*command.system, "--system");
  // A script's later lines may depend on an earlier one, so without a terminal an error or a signal ends the program.
  const bool interactive = isatty(STDIN_FILENO) == 1;
  EngineOptions options = command.engine;
  const std::filesystem::path model = choose_model(command.model, options);
  Engine engine = load_engine(model, options, interactive);
  Chat chat(engine, command);
  LineEditor editor;
  if (interactive) write_note(kWelcome);
  while (!chat.has_ended()) {
    const std::optional<Entry> entry = editor.read();
    if (!entry) break;
    if (take_stop_signal() == SIGTERM) return kInterrupted;  // this also clears a Ctrl-C typed at the prompt
    try {
      chat.take(*entry);
    } catch (const std::runtime_error& error) {
      if (!interactive || engine.failed()) throw;
      report_error(server::with_flag_names(error.what()));
    }
    if (take_stop_signal() == SIGTERM) return kInterrupted;
  }
  return kSuccess;
}

}  // namespace fresco::cli
