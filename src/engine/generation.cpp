#include "engine/generation.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/stopwatch.h"

namespace fresco {
namespace {

/// The model sometimes answers with nothing, and other noise usually cures that.
constexpr int kEmptyReplyRetries = 3;
/// For a token that a constraint put in, and the step did not list. OpenAI uses the same.
constexpr float kUnlistedLogprob = -9999;

SequencePlan plan_of(const Ticket& ticket) {
  SequencePlan plan = ticket.job->plan;
  plan.denoising.seed += ticket.reply;
  return plan;
}

Draft draft_of(const Step& step, int block) {
  Draft draft{.block = block, .step = step.rule().step, .argmax = step.argmax()};
  for (const CanvasRow& row : step.rows) {
    draft.canvas.push_back(row.input);
    draft.top_logit.push_back(row.top_logit);
    draft.entropy.push_back(row.entropy);
  }
  return draft;
}

/// `ranked` is the step's list for all rows.
TokenOdds odds_of(Token token, const Step& step, int index, std::span<const RankedToken> ranked, int alternatives,
                  const Tokenizer& tokenizer) {
  const CanvasRow& row = step.rows[index];
  const auto candidate = [&](const RankedToken& listed) {
    const float logprob = std::log(row.confidence) + (listed.logit - row.top_logit) / step.rule().schedule;
    return Candidate{listed.token, tokenizer.piece(listed.token).bytes, logprob};
  };
  TokenOdds odds{.chosen = candidate({token, row.top_logit})};
  if (token != row.argmax) odds.chosen.logprob = kUnlistedLogprob;
  for (const RankedToken& listed : ranked.subspan(area(index, kMaxAlternatives), step.rule().ranked_tokens)) {
    if (listed.token == token) odds.chosen = candidate(listed);
    if (std::ssize(odds.top) < alternatives) odds.top.push_back(candidate(listed));
  }
  return odds;
}

}  // namespace

Generation::Generation(Runner& runner, const Tokenizer& tokenizer, const grammar::Lexicon& lexicon, Ticket ticket,
                       int slot)
    : ticket_(std::move(ticket)),
      job_(*ticket_.job),
      model_(runner.model()),
      tokenizer_(tokenizer),
      sequence_(job_.prompt, plan_of(ticket_), slot, runner.pools()),
      steering_(sequence_, model_, lexicon, job_.demands),
      parser_(tokenizer, job_.reply),
      usage_{.prompt_tokens = static_cast<int>(job_.prompt.tokens.size())},
      retries_left_(job_.plan.denoising.debug_noise ? 0 : kEmptyReplyRetries) {
  channel().send(Started{usage_.prompt_tokens, job_.plan.max_tokens});
  if (sequence_.tokens_left() == 0) finish(FinishReason::length);
}

void Generation::record(const std::optional<Step>& step, double seconds) {
  if (step && step->status.failed) {
    fail(ErrorKind::generation,
         "the model's logits hold NaN or infinity; its weights may be damaged, so download them again");
  }
  const Stopwatch watch;
  const std::optional<Tokens> block = step ? steering_.review(*step) : std::nullopt;
  seconds += watch.seconds();
  usage_.cached_tokens = sequence_.reused_tokens();
  (step || usage_.steps > 0 ? usage_.generation_seconds : usage_.prefill_seconds) += seconds;
  if (step) {
    usage_.steps += 1;
    usage_.work_tokens += std::ssize(step->rows);
    usage_.step_seconds += seconds;
    if (job_.drafts) channel().send(draft_of(*step, usage_.blocks));
  }
  channel().send(Progress{std::min(sequence_.cached_tokens(), usage_.prompt_tokens), usage_.steps,
                          step ? std::optional(seconds) : std::nullopt});
  if (step && block) end_block(*step, *block);
}

void Generation::finish(FinishReason reason) {
  reason = parser_.finish(reason);
  emit_parsed();
  channel().send(Finished{reason, usage_});
}

void Generation::end_block(const Step& step, const Tokens& block) {
  const auto stop = std::ranges::find_first_of(block, job_.stop_tokens);
  if (usage_.blocks == 0 && retries_left_ > 0 && stop != block.end() && says_nothing({block.begin(), stop})) {
    retries_left_ -= 1;
    steering_.restart_block();
    return;
  }
  const auto ranked = job_.logprobs ? model_.ranked_tokens(step.canvas) : std::vector<RankedToken>();
  const int room = std::min(static_cast<int>(block.size()), sequence_.tokens_left());
  int kept = 0;
  bool ended = false;
  for (; kept < room && !ended; ++kept) {
    const bool is_stop = kept == stop - block.begin();
    if (!is_stop) {
      usage_.reasoning_tokens += parser_.in_thought() ? 1 : 0;
      std::optional<TokenOdds> odds;
      if (job_.logprobs) odds = odds_of(block[kept], step, kept, ranked, *job_.logprobs, tokenizer_);
      parser_.push(block[kept], std::move(odds));
    }
    ended = is_stop || parser_.ended();
  }
  channel().send(Block{usage_.blocks, block, usage_.steps - steps_before_block_, kept});
  steps_before_block_ = usage_.steps;
  usage_.blocks += 1;
  usage_.canvas_tokens += static_cast<int>(step.rows.size());
  usage_.completion_tokens += kept;
  emit_parsed();
  steering_.commit(block);
  if (ended || sequence_.tokens_left() <= 0) finish(ended ? FinishReason::stop : FinishReason::length);
}

bool Generation::says_nothing(std::span<const Token> reply) const {
  ReplyParser trial = parser_;
  for (const Token token : reply) trial.push(token);
  trial.finish(FinishReason::stop);
  return trial.blank();
}

void Generation::emit_parsed() {
  for (Event& event : parser_.take_events()) channel().send(std::move(event));
}

}  // namespace fresco
