#pragma once

#include <functional>
#include <string_view>

#include "base/json.h"
#include "protocol/protocol.h"

namespace fresco::protocol {

/// Reads the parts of one request that are not plain text, within the server's limits. It never opens a file.
///
/// A part that cannot be read is refused in the newest user message, where the user can take it back. An agent sends
/// its history and its tools' results again with every request, so a refusal there would end the conversation for good.
/// There the model gets a line that says what is missing.
class Attachments {
 public:
  explicit Attachments(const Defaults& defaults) : defaults_(defaults) {}

  /// Says where the parts that come next stand. At first, that is the newest user message.
  void set_in_history(bool in_history) { in_history_ = in_history; }

  /// `field` is a URL, or an object with `url` and `detail`.
  Part image(const Field& field);
  Part image(const Field& url, const Field& detail);
  Part base64_image(const Field& data);

  /// OpenAI's file, which has `file_data` and `filename`. Only text can be read.
  [[nodiscard]] Part file(const Field& file) const;
  /// The same for a file that `part` holds in base64.
  [[nodiscard]] Part base64_file(const Field& part, std::string_view media_type, std::string_view base64) const;

  /// For a part whose type the caller does not know. `supported` lists those that it does.
  [[nodiscard]] Part other(const Field& part, std::string_view supported) const;
  /// `what` is a noun with its article, such as "a PDF".
  [[nodiscard]] Part unreadable(const Field& part, std::string_view what) const;

 private:
  Part read_image(const Field& field, const std::function<std::string()>& read_bytes, std::optional<int> tokens);
  [[nodiscard]] std::string decode_image(const Field& field, std::string_view base64) const;
  [[nodiscard]] std::string bytes_at(const Field& field) const;

  const Defaults& defaults_;
  bool in_history_ = false;
  int images_ = 0;
};

/// What a hosted tool did or found, as JSON for the model. It lacks the members that only the tool's maker can read.
std::string readable_json(const nlohmann::json& value);

}  // namespace fresco::protocol
