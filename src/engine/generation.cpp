#include "engine/generation.h"

#include <algorithm>
#include <cmath>

#include "base/stopwatch.h"
#include "chat/reply_parser.h"

namespace fresco {
namespace {

/// The model sometimes answers with nothing, and other noise usually cures that.
constexpr int kEmptyReplyRetries = 3;

Draft draft_of(const Step& step, int block) {
  Draft draft{.block = block, .step = step.rule.step, .argmax = step.argmax()};
  for (const CanvasRow& row : step.rows) {
    draft.canvas.push_back(row.input);
    draft.top_logit.push_back(row.top_logit);
    draft.entropy.push_back(row.entropy);
  }
  return draft;
}

TokenOdds odds_of(const Step& step, int index, const Tokenizer& tokenizer) {
  const CanvasRow& row = step.rows[index];
  const auto candidate = [&](const RankedToken& ranked) {
    const float logprob = std::log(row.confidence) + (ranked.logit - row.top_logit) / step.rule.schedule;
    return Candidate{ranked.token, tokenizer.piece(ranked.token).bytes, logprob};
  };
  TokenOdds odds{.chosen = candidate({row.argmax, row.top_logit})};
  for (int rank = 0; rank < step.rule.ranked_tokens; ++rank) {
    odds.top.push_back(candidate(step.ranked[area(index, kMaxAlternatives) + rank]));
  }
  return odds;
}

class Generation {
 public:
  Generation(Runner& runner, const Tokenizer& tokenizer, const Job& job, const Listener& listener)
      : runner_(runner),
        tokenizer_(tokenizer),
        job_(job),
        listener_(listener),
        sequence_(runner.start(job.prompt, job.plan)),
        parser_(tokenizer, job.reply),
        usage_{.prompt_tokens = static_cast<int>(job.prompt.tokens.size())},
        retries_left_(job.plan.denoising.debug_noise ? 0 : kEmptyReplyRetries) {}

  void run() {
    listener_.emit(Started{usage_.prompt_tokens, job_.plan.max_tokens});
    const FinishReason reason = parser_.finish(take_passes());
    emit_parsed();
    listener_.emit(Finished{reason, usage_});
  }

 private:
  FinishReason take_passes() {
    while (sequence_.tokens_left() > 0) {
      if (listener_.cancelled()) return FinishReason::cancelled;
      const bool prefilling = sequence_.cached_tokens() < usage_.prompt_tokens;
      const Stopwatch watch;
      const std::optional<Step> step = runner_.advance(sequence_);
      const double seconds = watch.seconds();
      (prefilling ? usage_.prefill_seconds : usage_.generation_seconds) += seconds;
      if (step) record(*step, seconds);
      listener_.emit(Progress{std::min(sequence_.cached_tokens(), usage_.prompt_tokens), usage_.steps,
                              step ? std::optional(seconds) : std::nullopt});
      if (step && step->ends_block && end_block(*step)) return FinishReason::stop;
    }
    return FinishReason::length;
  }

  void record(const Step& step, double seconds) {
    usage_.steps += 1;
    usage_.work_tokens += std::ssize(step.rows);
    usage_.step_seconds += seconds;
    if (job_.drafts) listener_.emit(draft_of(step, usage_.blocks));
  }

  /// Returns whether the reply has ended within its budget.
  bool end_block(const Step& step) {
    const Tokens block = step.argmax();
    const auto stop = std::ranges::find_first_of(block, job_.stop_tokens);
    if (usage_.blocks == 0 && retries_left_ > 0 && stop != block.end() && says_nothing({block.begin(), stop})) {
      retries_left_ -= 1;
      sequence_.restart_block();
      return false;
    }
    const int room = std::min(static_cast<int>(block.size()), sequence_.tokens_left());
    int kept = 0;
    bool ended = false;
    for (; kept < room && !ended; ++kept) {
      const bool is_stop = kept == stop - block.begin();
      if (!is_stop) {
        usage_.reasoning_tokens += parser_.in_thought() ? 1 : 0;
        parser_.push(block[kept], job_.logprobs ? std::optional(odds_of(step, kept, tokenizer_)) : std::nullopt);
      }
      ended = is_stop || parser_.ended();
    }
    listener_.emit(Block{usage_.blocks, block, usage_.steps - steps_before_block_, kept});
    steps_before_block_ = usage_.steps;
    usage_.blocks += 1;
    usage_.canvas_tokens += static_cast<int>(block.size());
    usage_.completion_tokens += kept;
    emit_parsed();
    sequence_.commit(block);
    return ended;
  }

  [[nodiscard]] bool says_nothing(std::span<const Token> reply) const {
    ReplyParser trial = parser_;
    for (const Token token : reply) trial.push(token);
    trial.finish(FinishReason::stop);
    return trial.blank();
  }

  void emit_parsed() {
    for (Event& event : parser_.take_events()) listener_.emit(std::move(event));
  }

  Runner& runner_;
  const Tokenizer& tokenizer_;
  const Job& job_;
  const Listener& listener_;
  Sequence sequence_;
  ReplyParser parser_;
  Usage usage_;
  int retries_left_;
  int steps_before_block_ = 0;
};

}  // namespace

void generate(Runner& runner, const Tokenizer& tokenizer, const Job& job, const Listener& listener) {
  Generation(runner, tokenizer, job, listener).run();
}

}  // namespace fresco
