#pragma once

#include <optional>
#include <string>

#include "grammar/guide.h"

namespace fresco::test {

const grammar::Lexicon& demo_lexicon();

Request schema_request(const std::string& schema);

/// A request's grammar, asked about whole replies. In those, `«`, `»` and `§` stand for the markers that open a call,
/// close one, and delimit its strings.
class Language {
 public:
  explicit Language(const Request& request);
  explicit Language(const std::string& schema) : Language(schema_request(schema)) {}

  [[nodiscard]] bool has(const std::string& reply);
  /// The reply that starts so and goes on by the way out, or nothing if none starts so. It fails the test if a token
  /// of that way does not lower the distance.
  [[nodiscard]] std::optional<std::string> completion_of(const std::string& start);

 private:
  std::shared_ptr<const grammar::ReplyGrammar> grammar_;
  grammar::Automaton automaton_;
};

}  // namespace fresco::test
