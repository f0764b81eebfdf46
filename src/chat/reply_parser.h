#pragma once

#include <span>
#include <string>
#include <vector>

#include "chat/markers.h"
#include "fresco/events.h"
#include "tokenizer/decoder.h"

namespace fresco {

/// Splits what the model writes into `Reasoning` and `Text` events. However the tokens are cut into calls,
/// the joined text is the same, and nothing is taken back.
class ReplyParser {
 public:
  ReplyParser(const Tokenizer& tokenizer, bool starts_in_thought);

  /// `tokens` holds no stop token.
  std::vector<Event> push(std::span<const Token> tokens);

  /// Releases what was held. If the model stopped inside a thought and gave no answer, that thought is the
  /// answer.
  std::vector<Event> finish(FinishReason reason);

  /// Whether thought and answer have been nothing but white space.
  [[nodiscard]] bool blank() const { return !has_thought_ && !has_answer_; }

 private:
  void open_thought();
  void close_thought();
  void take(const std::string& text);
  void release_name();
  void emit(const std::string& text);

  const Tokenizer* tokenizer_;
  Markers markers_;
  Decoder decoder_;
  bool in_thought_;
  bool expects_name_ =
      true;           // after an opening marker, and at the start, where the model may have left that out
  std::string name_;  // what may yet prove to be the channel's name
  std::string open_thought_;
  bool has_thought_ = false;
  bool has_answer_ = false;
  std::vector<Event> events_;
};

}  // namespace fresco
