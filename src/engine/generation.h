#pragma once

#include "chat/reply_parser.h"
#include "decode/loop_detector.h"
#include "decode/reply_decoder.h"
#include "engine/draft_speller.h"
#include "engine/request_queue.h"

namespace fresco {

/// One reply in progress. It turns the passes of its sequence into events, from `Started` to `Finished`.
class Generation {
 public:
  Generation(Runner& runner, const Tokenizer& tokenizer, const grammar::Lexicon& lexicon, Ticket ticket, int slot);

  [[nodiscard]] Sequence& sequence() { return sequence_; }
  [[nodiscard]] const Sequence& sequence() const { return sequence_; }
  [[nodiscard]] Channel& channel() const { return *ticket_.channel; }

  /// Takes the outcome of a pass. Throws an `Error` if the step's logits were not finite.
  void record(const std::optional<Step>& step, double seconds);
  void finish(FinishReason reason);

 private:
  void end_block(const Step& step, const Settled& settled);
  /// Gives the parser the block up to the reply's end. Returns how many tokens that is, and whether the reply ended.
  std::pair<int, bool> parse_block(const Step& step, const Settled& settled);
  void send_draft(const Step& step);
  [[nodiscard]] bool says_nothing(std::span<const Token> reply) const;
  [[nodiscard]] TokenOdds with_bytes(TokenOdds odds) const;
  void emit_parsed();

  const Ticket ticket_;
  const Job& job_;
  Runner& runner_;
  const Tokenizer& tokenizer_;
  Sequence sequence_;
  std::unique_ptr<ReplyDecoder> decoder_;
  ReplyParser parser_;
  std::shared_ptr<const DraftSpeller> speller_;  // made at the current block's first draft
  LoopDetector loop_;
  bool was_hurried_ = false;  // whether the budget has changed a constrained reply
  Usage usage_;
  int retries_left_;
  int steps_before_block_ = 0;
};

}  // namespace fresco
