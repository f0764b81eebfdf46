// What happens to a request before it is queued, on the caller's thread: all that can refuse it.
#pragma once

#include "chat/reply_parser.h"
#include "checkpoint/config.h"
#include "engine/prompt_reader.h"
#include "fresco/request.h"
#include "schedule/sequence.h"

namespace fresco {

/// A request that is known to be valid and to fit.
struct Job {
  Prompt prompt;
  SequencePlan plan;
  Tokens stop_tokens;
  ReplyOptions reply;
  bool drafts = false;
  bool logprobs = false;
};

/// `room` is how many tokens the context has left after the prompt.
SequencePlan plan_sequence(const Sampling& sampling, const Config& config, int room);

Job admit(const Request& request, const PromptReader& reader, const Config& config, int context_tokens);

}  // namespace fresco
