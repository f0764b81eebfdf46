#include "chat/markers.h"

#include "base/error.h"

namespace fresco {
namespace {

Token require(const Tokenizer& tokenizer, std::string_view text) {
  if (const std::optional<Token> token = tokenizer.find_marker(text)) return *token;
  fail(ErrorKind::checkpoint, "tokenizer.json: added_tokens lacks {}; use this model's own tokenizer", text);
}

}  // namespace

Markers::Markers(const Tokenizer& tokenizer)
    : bos(require(tokenizer, "<bos>")),
      open_turn(require(tokenizer, "<|turn>")),
      close_turn(require(tokenizer, "<turn|>")),
      think(require(tokenizer, "<|think|>")),
      open_channel(require(tokenizer, kOpenChannel)),
      close_channel(require(tokenizer, kCloseChannel)) {}

}  // namespace fresco
