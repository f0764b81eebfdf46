#pragma once

#include <span>
#include <string>

#include "tokenizer/tokenizer.h"

namespace fresco {

/// A streaming detokenizer, which turns ids into valid UTF-8 one at a time. It holds back a run of byte-fallback tokens
/// until the run ends. If the run is not valid UTF-8, each of its bytes becomes U+FFFD.
class Decoder {
 public:
  explicit Decoder(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  /// Returns the text that `token` completes. A marker gives its own text, such as `<bos>`.
  std::string push(Token token);

  /// Returns the text that was held back.
  std::string flush();

 private:
  const Tokenizer* tokenizer_;
  std::string run_;
};

std::string decode(const Tokenizer& tokenizer, std::span<const Token> tokens);

}  // namespace fresco
