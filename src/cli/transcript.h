#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fresco/events.h"

namespace fresco::cli {

/// A conversation, as OpenAI's `messages`. It keeps each message's JSON, so a file that is loaded and saved again loses
/// nothing, even of what the terminal never writes.
class Transcript {
 public:
  /// Parses a list of messages, or a request's body that has one. Errors call it `name`.
  static Transcript parse(std::string text, const std::string& name);
  /// Returns a JSON list with a message on each line.
  [[nodiscard]] std::string json() const;

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  /// Returns the messages as the server would read them.
  [[nodiscard]] std::vector<Message> messages() const;

  /// Returns the text of the system message, if the conversation starts with one.
  [[nodiscard]] std::optional<std::string> system() const;
  void set_system(const std::optional<std::string>& text);

  void add_question(std::string_view text, std::span<const Image> images);
  void add_reply(const Reply& reply);
  /// Removes the replies at the end. Returns whether a message is left that the model can answer.
  bool drop_last_reply();

 private:
  struct Entry {
    Role role;
    std::string json;
  };

  [[nodiscard]] bool has_system() const;

  std::vector<Entry> entries_;
};

}  // namespace fresco::cli
