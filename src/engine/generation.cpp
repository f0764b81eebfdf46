#include "engine/generation.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "chat/prompt.h"
#include "chat/reply_parser.h"

namespace fresco {
namespace {

/// The model sometimes answers with nothing, and other noise usually cures that.
constexpr int kEmptyReplyRetries = 3;

Draft draft_of(const Step& step, int block) {
  Draft draft{.block = block, .step = step.index, .argmax = step.argmax()};
  for (const CanvasRow& row : step.rows) {
    draft.canvas.push_back(row.input);
    draft.top_logit.push_back(row.top_logit);
    draft.entropy.push_back(row.entropy);
  }
  return draft;
}

class Generation {
 public:
  Generation(Runner& runner, const Tokenizer& tokenizer, const Job& job, const Listener& listener)
      : runner_(runner),
        job_(job),
        listener_(listener),
        sequence_(runner.start(job.prompt, job.plan)),
        parser_(tokenizer, ends_in_thought(tokenizer, job.prompt)),
        usage_{.prompt_tokens = static_cast<int>(job.prompt.size())},
        retries_left_(job.plan.denoising.debug_noise ? 0 : kEmptyReplyRetries) {}

  void run() {
    listener_.emit(Started{usage_.prompt_tokens, job_.plan.max_tokens});
    const FinishReason reason = take_passes();
    emit(parser_.finish(reason));
    listener_.emit(Finished{reason, usage_});
  }

 private:
  FinishReason take_passes() {
    while (sequence_.tokens_left() > 0) {
      if (listener_.cancelled()) return FinishReason::cancelled;
      const bool prefilling = sequence_.cached_tokens() < usage_.prompt_tokens;
      const Stopwatch watch;
      const std::optional<Step> step = runner_.advance(sequence_);
      (prefilling ? usage_.prefill_seconds : usage_.generation_seconds) += watch.seconds();
      if (step) record(*step);
      listener_.emit(Progress{std::min(sequence_.cached_tokens(), usage_.prompt_tokens), usage_.steps});
      if (step && step->ends_block && end_block(step->argmax())) return FinishReason::stop;
    }
    return FinishReason::length;
  }

  void record(const Step& step) {
    usage_.steps += 1;
    usage_.work_tokens += std::ssize(step.rows);
    if (job_.drafts) listener_.emit(draft_of(step, usage_.blocks));
  }

  /// Returns whether the model stopped.
  bool end_block(const Tokens& block) {
    const auto stop = std::ranges::find_first_of(block, job_.stop_tokens);
    const std::span<const Token> before_stop(block.begin(), stop);
    if (usage_.blocks == 0 && retries_left_ > 0 && stop != block.end() && says_nothing(before_stop)) {
      retries_left_ -= 1;
      sequence_.restart_block();
      return false;
    }
    const int kept = std::min(static_cast<int>(before_stop.size()), sequence_.tokens_left());
    const bool stopped = stop != block.end() && kept < sequence_.tokens_left();
    listener_.emit(Block{usage_.blocks, block});
    usage_.blocks += 1;
    usage_.canvas_tokens += static_cast<int>(block.size());
    usage_.completion_tokens += kept + (stopped ? 1 : 0);
    emit(parser_.push(before_stop.first(kept)));
    sequence_.commit(block);
    return stopped;
  }

  [[nodiscard]] bool says_nothing(std::span<const Token> reply) const {
    ReplyParser trial = parser_;
    trial.push(reply);
    trial.finish(FinishReason::stop);
    return trial.blank();
  }

  void emit(std::vector<Event> events) const {
    for (Event& event : events) listener_.emit(std::move(event));
  }

  Runner& runner_;
  const Job& job_;
  const Listener& listener_;
  Sequence sequence_;
  ReplyParser parser_;
  Usage usage_;
  int retries_left_;
};

}  // namespace

void generate(Runner& runner, const Tokenizer& tokenizer, const Job& job, const Listener& listener) {
  Generation(runner, tokenizer, job, listener).run();
}

}  // namespace fresco
