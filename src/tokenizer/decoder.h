#pragma once

#include <span>
#include <string>

#include "tokenizer/tokenizer.h"

namespace fresco {

/// Turns ids into valid UTF-8, one at a time. A run of byte tokens is held until it ends; if it is not valid UTF-8,
/// each of its bytes gives U+FFFD.
class Decoder {
 public:
  explicit Decoder(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  /// The text that `token` completes. A marker gives its own text.
  std::string push(Token token);

  /// The text that was held.
  std::string flush();

 private:
  const Tokenizer* tokenizer_;
  std::string run_;
};

std::string decode(const Tokenizer& tokenizer, std::span<const Token> tokens);

}  // namespace fresco
