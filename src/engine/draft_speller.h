#pragma once

#include <memory>

#include "chat/reply_parser.h"
#include "decode/reply_decoder.h"
#include "engine/admission.h"

namespace fresco {

/// Turns a step's guesses for one block into text. It is immutable, so a stream's reader can use it while the engine
/// goes on.
class DraftSpeller {
 public:
  /// `parser` has already parsed the blocks before this one.
  DraftSpeller(ReplyParser parser, std::shared_ptr<const Job> job, int tokens_left)
      : parser_(std::move(parser)), job_(std::move(job)), tokens_left_(tokens_left) {}

  [[nodiscard]] std::vector<DraftSpan> spell(std::span<const Guess> guesses) const;

 private:
  ReplyParser parser_;
  std::shared_ptr<const Job> job_;
  int tokens_left_;
};

}  // namespace fresco
