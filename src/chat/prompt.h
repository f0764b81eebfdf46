#pragma once

#include <span>
#include <string_view>

#include "fresco/request.h"
#include "tokenizer/tokenizer.h"

namespace fresco {

struct ChatOptions {
  bool thinking = false;
  bool open_reply = true;  ///< Whether the prompt ends by opening the model's turn.
};

/// The ids of Google's chat template for these messages. They are built as tokens, so the only special tokens
/// are the template's own.
Tokens render_chat(const Tokenizer& tokenizer, std::span<const Message> messages, const ChatOptions& options);

/// The ids of a prompt that the user wrote out, markers and all, with `<bos>` first.
Tokens render_raw(const Tokenizer& tokenizer, std::string_view text);

/// Whether the prompt leaves a thought open, which the reply then continues.
bool ends_in_thought(const Tokenizer& tokenizer, std::span<const Token> prompt);

}  // namespace fresco
