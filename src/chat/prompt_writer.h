#pragma once

#include <string>
#include <string_view>

#include "base/memory_lease.h"
#include "chat/markers.h"

namespace fresco {

/// Builds a prompt from text and markers, so that the only special tokens are those that were written as such. Text is
/// gathered up to the next marker and encoded in one piece, as merges may span its parts.
class PromptWriter {
 public:
  /// Encoding takes memory, so text that cannot possibly fit in `max_tokens` tokens is refused before it is encoded.
  PromptWriter(const Tokenizer& tokenizer, int max_tokens, std::shared_ptr<MemoryMeter> memory = {});

  PromptWriter& operator<<(std::string_view text);
  PromptWriter& operator<<(Token marker);
  /// Writes `text` between the format's string delimiters. The text needs no escapes.
  PromptWriter& quoted(std::string_view text) { return *this << markers.quote << text << markers.quote; }
  /// Writes text in which markers become special tokens.
  PromptWriter& with_markers(std::string_view text);

  Tokens finish();

  const Markers markers;

 private:
  void admit(std::string_view text);
  void encode_text();

  const Tokenizer& tokenizer_;
  int max_tokens_;
  MemoryLease memory_;
  std::size_t bytes_ = 0;
  std::string text_;
  Tokens tokens_;
};

/// Throws the `Error` for a prompt of this `size`, in the words that OpenAI's clients look for.
[[noreturn]] void refuse_long_prompt(int max_tokens, std::string_view size);

}  // namespace fresco
