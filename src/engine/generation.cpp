#include "engine/generation.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "decode/autoregressive_decoder.h"
#include "decode/diffusion_decoder.h"

namespace fresco {
namespace {

/// The model sometimes gives an empty reply. A narrower canvas nearly always cures that, and new noise often does.
constexpr int kEmptyReplyRetries = 3;

SequencePlan plan_of(const Ticket& ticket) {
  SequencePlan plan = ticket.job->plan;
  plan.denoising.seed += ticket.reply;
  return plan;
}

std::unique_ptr<ReplyDecoder> decoder_for(const Job& job, Sequence& sequence, Model& model,
                                          const grammar::Lexicon& lexicon) {
  if (!job.plan.autoregressive)
    return std::make_unique<DiffusionDecoder>(sequence, model, lexicon, job.demands, job.start, job.stops);
  return std::make_unique<AutoregressiveDecoder>(sequence, lexicon, job.prompt, job.token_rule, job.demands, job.stops);
}

}  // namespace

Generation::Generation(Runner& runner, const Tokenizer& tokenizer, const grammar::Lexicon& lexicon, Ticket ticket,
                       int slot)
    : ticket_(std::move(ticket)),
      job_(*ticket_.job),
      runner_(runner),
      tokenizer_(tokenizer),
      sequence_(job_.prompt, plan_of(ticket_), slot, runner.pools()),
      decoder_(decoder_for(job_, sequence_, runner.model(), lexicon)),
      parser_(tokenizer, job_.reply),
      usage_{.prompt_tokens = static_cast<int>(job_.prompt.tokens.size())},
      retries_left_(job_.retries_empty_reply ? kEmptyReplyRetries : 0) {
  channel().send(Started{usage_.prompt_tokens, job_.plan.max_tokens});
  if (sequence_.tokens_left() == 0) finish(FinishReason::length);
}

void Generation::record(const std::optional<Step>& step, double seconds) {
  const Stopwatch watch;
  const std::optional<Settled> block = step ? decoder_->review(*step) : std::nullopt;
  if (step && job_.drafts) send_draft(*step);
  seconds += watch.seconds();
  usage_.cached_tokens = sequence_.reused_tokens();
  if (step || usage_.steps > 0) {
    usage_.generation_seconds += seconds;
  } else {
    usage_.prefill_seconds += seconds;
  }
  if (step) {
    usage_.steps += 1;
    usage_.work_tokens += step->segment.length;
    usage_.step_seconds += seconds;
    if (job_.count_experts) usage_.experts_touched += runner_.expert_counts().touched;
  }
  channel().send(Progress{std::min(sequence_.cached_tokens(), usage_.prompt_tokens), usage_.steps,
                          step ? std::optional(seconds) : std::nullopt});
  if (step && block) end_block(*step, *block);
}

void Generation::finish(FinishReason reason) {
  reason = parser_.finish(reason);
  emit_parsed();
  const bool looped = loop_.found() && reason != FinishReason::cancelled;
  if (looped || (was_hurried_ && reason != FinishReason::cancelled)) reason = FinishReason::length;
  channel().finish({reason, usage_, parser_.stop_string(), looped});
}

void Generation::end_block(const Step& step, const Settled& settled) {
  const Tokens& block = settled.tokens;
  const auto stop = std::ranges::find_first_of(block, job_.stops.tokens);
  const bool may_retry = usage_.blocks == 0 && retries_left_ > 0 && !settled.hurried_from;
  if (may_retry && stop != block.end() && says_nothing({block.begin(), stop}) && decoder_->retry()) {
    retries_left_ -= 1;
    return;
  }
  const auto [kept, ended] = parse_block(step, settled);
  channel().send(Block{usage_.blocks, block, usage_.steps - steps_before_block_, kept});
  if (LabelLogits labels = decoder_->label_logits(step); !labels.rows.empty()) channel().send(std::move(labels));
  steps_before_block_ = usage_.steps;
  usage_.blocks += 1;
  usage_.canvas_tokens += step.segment.length;
  usage_.completion_tokens += kept;
  emit_parsed();
  decoder_->commit(block);
  speller_.reset();
  if (job_.ends_loops && !ended && usage_.completion_tokens >= job_.stops.min_tokens) {
    for (const Token token : std::span(block).first(kept)) loop_.push(token);
    if (loop_.found()) sequence_.limit_tokens_left(decoder_->tokens_needed());
  }
  if (ended || sequence_.tokens_left() <= 0) finish(ended ? FinishReason::stop : FinishReason::length);
}

std::pair<int, bool> Generation::parse_block(const Step& step, const Settled& settled) {
  const Tokens& block = settled.tokens;
  const auto odds = job_.logprobs ? decoder_->odds(step, block, *job_.logprobs) : std::vector<TokenOdds>();
  const int room = std::min(static_cast<int>(block.size()), sequence_.tokens_left());
  for (int row = 0; row < room; ++row) {
    if (row >= settled.hurried_from.value_or(room)) {
      was_hurried_ = true;
      parser_.disown_call();
    }
    const bool is_stop = job_.stops.stops_at(block[row]);
    parser_.suspend_stops(usage_.completion_tokens + row < job_.stops.min_tokens);
    if (!is_stop) {
      usage_.reasoning_tokens += parser_.in_thought() ? 1 : 0;
      parser_.push(block[row], odds.empty() ? std::nullopt : std::optional(with_bytes(odds[row])));
    }
    if (job_.start.at_gap_edge(row)) parser_.end_character();
    if (is_stop || parser_.ended()) return {row + 1, true};
  }
  return {room, false};
}

void Generation::send_draft(const Step& step) {
  Draft draft = decoder_->draft(step);
  draft.block = usage_.blocks;
  std::vector<Guess> guesses = decoder_->guesses(step);
  if (guesses.empty()) {
    channel().send(std::move(draft));
    return;
  }
  if (!speller_) speller_ = std::make_shared<DraftSpeller>(parser_, ticket_.job, sequence_.tokens_left());
  channel().send(std::move(draft), [speller = speller_, guesses = std::move(guesses)](Event& event) {
    std::get<Draft>(event).spans = speller->spell(guesses);
  });
}

bool Generation::says_nothing(std::span<const Token> reply) const {
  ReplyParser trial = parser_;
  for (const Token token : reply) trial.push(token);
  trial.finish(FinishReason::stop);
  return trial.blank();
}

TokenOdds Generation::with_bytes(TokenOdds odds) const {
  odds.chosen.bytes = tokenizer_.piece(odds.chosen.token).bytes;
  for (Candidate& candidate : odds.top) candidate.bytes = tokenizer_.piece(candidate.token).bytes;
  return odds;
}

void Generation::emit_parsed() {
  for (Event& event : parser_.take_events()) channel().send(std::move(event));
}

}  // namespace fresco
