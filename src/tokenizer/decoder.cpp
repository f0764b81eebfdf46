#include "tokenizer/decoder.h"

#include <utility>

#include "base/text.h"

namespace fresco {

std::string Decoder::push(Token token) {
  const Tokenizer::Piece& piece = tokenizer_->piece(token);
  if (piece.kind != Tokenizer::Piece::Kind::byte) return flush() + piece.bytes;
  run_ += piece.bytes;
  return {};
}

std::string Decoder::flush() {
  std::string run = std::exchange(run_, {});
  if (is_utf8(run)) return run;
  std::string replaced;
  for (std::size_t i = 0; i < run.size(); ++i) replaced += kReplacementCharacter;
  return replaced;
}

std::string decode(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  Decoder decoder(tokenizer);
  std::string text;
  for (const Token token : tokens) text += decoder.push(token);
  return text + decoder.flush();
}

}  // namespace fresco
