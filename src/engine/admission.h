// Validates and prepares a request on the caller's thread, before it is queued. Every check of its content is here.
#pragma once

#include "chat/reply_parser.h"
#include "checkpoint/config.h"
#include "decode/starting_canvas.h"
#include "decode/stop_rule.h"
#include "decode/token_rule.h"
#include "engine/prompt_reader.h"
#include "fresco/engine.h"
#include "grammar/guide.h"
#include "schedule/sequence.h"

namespace fresco {

/// A request that is known to be valid and to fit.
struct Job {
  Prompt prompt;
  SequencePlan plan;
  TokenRule token_rule;
  StopRule stops;
  ReplyOptions reply;
  grammar::Demands demands;
  StartingCanvas start;
  bool drafts = false;
  bool count_experts = false;
  std::optional<int> logprobs;
  bool ends_loops = true;
  bool retries_empty_reply = true;
  MemoryLease memory;  ///< Covers the prompt, its pictures and the grammar.
};

/// Whether a request's canvases are as it says, whatever the canvas policy.
bool keeps_own_canvas(const Sampling& sampling);

/// `room` is how many tokens the context has left after the prompt.
SequencePlan plan_sequence(const Sampling& sampling, const Config& config, int room);

/// Turns requests into jobs. It is thread-safe.
class Admission {
 public:
  Admission(const Tokenizer& tokenizer, const Config& config, const EngineOptions& options);

  [[nodiscard]] Job admit(const Request& request, int context_tokens) const;

  [[nodiscard]] const PromptReader& reader() const { return reader_; }
  [[nodiscard]] const grammar::Lexicon& lexicon() const { return lexicon_; }

 private:
  std::shared_ptr<const grammar::ReplyGrammar> compile_constraints(const Request& request, MemoryLease& memory) const;

  const Tokenizer& tokenizer_;
  const Config& config_;
  bool shares_prefix_;
  std::vector<std::string> adapter_names_;
  Tokens stop_tokens_;
  PromptReader reader_;
  grammar::Lexicon lexicon_;
  mutable std::counting_semaphore<> heavy_compilers_{2};
};

}  // namespace fresco
