#include "chat/prompt_writer.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace fresco {

PromptWriter::PromptWriter(const Tokenizer& tokenizer, int max_tokens, std::shared_ptr<MemoryMeter> memory)
    : markers(tokenizer), tokenizer_(tokenizer), max_tokens_(max_tokens), memory_(std::move(memory)) {}

PromptWriter& PromptWriter::operator<<(std::string_view text) {
  admit(text);
  text_ += text;
  return *this;
}

PromptWriter& PromptWriter::operator<<(Token marker) {
  encode_text();
  tokens_.push_back(marker);
  return *this;
}

PromptWriter& PromptWriter::with_markers(std::string_view text) {
  admit(text);
  encode_text();
  std::ranges::copy(tokenizer_.encode_with_markers(text), std::back_inserter(tokens_));
  return *this;
}

Tokens PromptWriter::finish() {
  encode_text();
  return std::move(tokens_);
}

void PromptWriter::admit(std::string_view text) {
  bytes_ += text.size();
  if (bytes_ > max_tokens_ * tokenizer_.longest_piece_bytes()) {
    refuse_long_prompt(max_tokens_, fmt::format("at least {} bytes", bytes_));
  }
  require_utf8(text, "the prompt");
  memory_.grow_to(bytes_ * Tokenizer::kWorkingBytesPerByte);
}

void PromptWriter::encode_text() {
  std::ranges::copy(tokenizer_.encode(text_), std::back_inserter(tokens_));
  text_.clear();
}

void refuse_long_prompt(int max_tokens, std::string_view size) {
  fail(ErrorKind::too_long,
       "the maximum context length is {} tokens, and the prompt has {}; shorten it, or raise the context size",
       max_tokens, size);
}

}  // namespace fresco
