#pragma once

#include <functional>
#include <string_view>

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// Reads the parts of one request that are not plain text, within the server's limits. It never opens a file.
///
/// A part that cannot be read is refused if it is in the newest user message, where the user can take it back. An agent
/// sends its history and its tools' results again with every request, so refusing those would end the conversation for
/// good. In the history, the model gets a line that says what is missing.
class Attachments {
 public:
  explicit Attachments(const Defaults& defaults) : defaults_(defaults) {}

  /// Sets whether the parts that follow are in the history. Until it is called, they are in the newest user message.
  void set_in_history(bool in_history) { in_history_ = in_history; }

  /// `field` is a URL, or an object with `url` and `detail`.
  Part image(const Field& field);
  Part image(const Field& url, const Field& detail);
  Part base64_image(const Field& data);

  /// Reads OpenAI's file part, which has `file_data` and `filename`. Only text files can be read.
  [[nodiscard]] Part file(const Field& file) const;
  /// Reads a text file that `part` holds in base64.
  [[nodiscard]] Part base64_file(const Field& part, std::string_view media_type, std::string_view base64) const;

  /// Handles a part whose type the caller does not know. `supported` lists the known types, for the error message.
  [[nodiscard]] Part other(const Field& part, std::string_view supported) const;
  /// Refuses `part` or, in the history, returns a line in its place. `what` is a noun phrase such as "a PDF".
  [[nodiscard]] Part unreadable(const Field& part, std::string_view what) const;

 private:
  Part read_image(const Field& field, const std::function<std::string()>& read_bytes, std::optional<int> tokens);
  [[nodiscard]] std::string decode_image(const Field& field, std::string_view base64) const;
  [[nodiscard]] std::string bytes_at(const Field& field) const;

  const Defaults& defaults_;
  bool in_history_ = false;
  int images_ = 0;
};

/// Returns what a hosted tool did or found, as JSON for the model. Encrypted members and base64 files are left out.
std::string readable_json(const nlohmann::json& value);

}  // namespace fresco::protocol
