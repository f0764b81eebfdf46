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
      close_channel(require(tokenizer, kCloseChannel)),
      open_tool(require(tokenizer, "<|tool>")),
      close_tool(require(tokenizer, "<tool|>")),
      open_call(require(tokenizer, "<|tool_call>")),
      close_call(require(tokenizer, "<tool_call|>")),
      open_result(require(tokenizer, "<|tool_response>")),
      close_result(require(tokenizer, "<tool_response|>")),
      quote(require(tokenizer, "<|\"|>")),
      image(require(tokenizer, "<|image|>")),
      open_image(require(tokenizer, "<|image>")),
      close_image(require(tokenizer, "<image|>")) {}

}  // namespace fresco
