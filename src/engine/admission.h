// What happens to a request before it is queued, on the caller's thread: all that can refuse it.
#pragma once

#include "chat/reply_parser.h"
#include "checkpoint/config.h"
#include "fresco/request.h"
#include "schedule/sequence.h"
#include "tokenizer/tokenizer.h"

namespace fresco {

/// A request that is known to be valid and to fit.
struct Job {
  Tokens prompt;
  SequencePlan plan;
  Tokens stop_tokens;
  ReplyOptions reply;
  bool drafts = false;
  bool logprobs = false;
};

/// `room` is how many tokens the context has left after the prompt.
SequencePlan plan_sequence(const Sampling& sampling, const Config& config, int room);

Job admit(const Request& request, const Tokenizer& tokenizer, const Config& config, int context_tokens);

}  // namespace fresco
