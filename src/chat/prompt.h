#pragma once

#include <span>
#include <vector>

#include "fresco/request.h"
#include "tokenizer/tokenizer.h"

namespace fresco {

/// With thinking off, Gemma 4's template opens the reply with an empty thought.
enum class ChatFormat : std::uint8_t { diffusion_gemma, gemma4 };

struct RenderedPrompt {
  Tokens tokens;                     ///< Each image is still a single marker token here.
  std::vector<const Image*> images;  ///< The request's images, in the prompt's order.
};

/// Turns a request's prompt into token ids. A conversation follows Google's chat template, and its only special tokens
/// are the template's own. Throws an `Error` for text that is not UTF-8, or far too long for `max_tokens`.
RenderedPrompt render_prompt(const Tokenizer& tokenizer, const Request& request, int max_tokens,
                             ChatFormat format = ChatFormat::diffusion_gemma);

/// Whether the prompt leaves a thought open, which the reply then continues.
bool ends_in_thought(const Tokenizer& tokenizer, std::span<const Token> prompt);

}  // namespace fresco
