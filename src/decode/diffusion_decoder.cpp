#include "decode/diffusion_decoder.h"

#include "backend/rules.h"

namespace fresco {
namespace {

/// The logprob of a token that a constraint put in and that is not among the step's top tokens. OpenAI reports the same
/// value for very unlikely tokens.
constexpr float kUnlistedLogprob = -9999;

std::vector<grammar::RowOptions> options_of(const Step& step, const std::vector<RankedToken>& ranked) {
  std::vector<grammar::RowOptions> rows(step.rows.size());
  for (int row = 0; row < std::ssize(rows); ++row) {
    const RankedToken* best = &ranked[area(row, kMaxAlternatives)];
    for (int rank = 0; rank < grammar::kOptionsPerRow; ++rank)
      rows[row][rank] = {best[rank].token, best->logit - best[rank].logit};
  }
  return rows;
}

}  // namespace

DiffusionDecoder::DiffusionDecoder(Sequence& sequence, Model& model, const grammar::Lexicon& lexicon,
                                   const grammar::Demands& demands, const StartingCanvas& start)
    : sequence_(sequence), model_(model), demands_(demands), start_(start), guide_(lexicon, demands) {
  sequence_.pin(start_.canvas_after({}, sequence_.max_rows()));
  prepare_step(demands_.binds_reply());
}

std::optional<Settled> DiffusionDecoder::review(const Step& step) {
  if (step.status.failed) refuse_logits();
  if (has_pins()) return review_pinned(step);
  const bool is_last = sequence_.steps_left() == 0;
  Tokens argmax = step.argmax();
  if (!demands_.grammar && !demands_.thought_tokens) {
    return step.status.settled || is_last ? std::optional(Settled{std::move(argmax)}) : std::nullopt;
  }
  std::optional<grammar::Path> path = guide_.follow(argmax, sequence_.tokens_left());
  prepare_step(!path);
  if (!path && step.rule().ranked_tokens >= grammar::kOptionsPerRow) {
    path = guide_.repair(options_of(step, model_.ranked_tokens(step.segment)), sequence_.tokens_left());
  }
  const bool settled = settles(step, path ? path->tokens : argmax);
  if (!path) return {};
  if (settled || is_last) return Settled{std::move(path->tokens), path->hurried_from};
  // Do not feed a hurried ending back. The model could come to write it itself, which would hide that the reply was
  // cut.
  if (path->hurried_from) path->tokens.resize(*path->hurried_from);
  for (std::size_t row = 0; row < path->tokens.size(); ++row) {
    if (!path->bound[row] || !step.rows[row].accepted) path->tokens[row] = kFromLastStep;
  }
  sequence_.pin(std::move(path->tokens));
  return {};
}

std::optional<Settled> DiffusionDecoder::review_pinned(const Step& step) {
  Tokens canvas = step.argmax();
  start_.hold(canvas);
  if (settles(step, canvas) || sequence_.steps_left() == 0) return Settled{std::move(canvas)};
  for (int row = 0; row < std::ssize(canvas); ++row) {
    if (!start_.is_pinned(row)) canvas[row] = kFromLastStep;
  }
  sequence_.pin(std::move(canvas));
  return {};
}

Draft DiffusionDecoder::draft(const Step& step) const {
  Draft draft{.step = step.rule().step, .argmax = step.argmax()};
  for (const CanvasRow& row : step.rows) {
    draft.canvas.push_back(row.input);
    draft.top_logit.push_back(row.top_logit);
    draft.entropy.push_back(row.entropy);
  }
  return draft;
}

std::vector<Guess> DiffusionDecoder::guesses(const Step& step) const {
  const bool pins = has_pins();
  Tokens canvas = step.argmax();
  if (pins) start_.hold(canvas);
  std::vector<Guess> all;
  all.reserve(canvas.size());
  for (int row = 0; row < std::ssize(canvas); ++row) {
    const bool pinned = pins && start_.is_pinned(row);
    all.push_back({canvas[row], pinned ? 1 : step.rows[row].confidence, pinned || step.rows[row].accepted});
  }
  return all;
}

LabelLogits DiffusionDecoder::label_logits(const Step& step) const {
  LabelLogits logits;
  for (int row = 0; row < std::ssize(start_.rows()) && written_.empty(); ++row) {
    const Tokens& labels = start_.rows()[row].labels;
    if (!labels.empty()) logits.rows.push_back(model_.logits_at(step.segment, row, labels));
  }
  return logits;
}

std::vector<TokenOdds> DiffusionDecoder::odds(const Step& step, std::span<const Token> tokens, int alternatives) const {
  const std::vector<RankedToken> ranked = model_.ranked_tokens(step.segment);
  std::vector<TokenOdds> all;
  for (int index = 0; index < std::ssize(tokens); ++index) {
    const CanvasRow& row = step.rows[index];
    const auto candidate = [&](const RankedToken& listed) {
      return Candidate{.token = listed.token,
                       .logprob = std::log(row.confidence) + (listed.logit - row.top_logit) / step.rule().schedule};
    };
    TokenOdds& odds = all.emplace_back(candidate({tokens[index], row.top_logit}));
    if (tokens[index] != row.argmax) odds.chosen.logprob = kUnlistedLogprob;
    for (const RankedToken& listed :
         std::span(ranked).subspan(area(index, kMaxAlternatives), step.rule().ranked_tokens)) {
      if (listed.token == tokens[index]) odds.chosen = candidate(listed);
      if (std::ssize(odds.top) < alternatives) odds.top.push_back(candidate(listed));
    }
  }
  return all;
}

void DiffusionDecoder::commit(std::span<const Token> tokens) {
  guide_.commit();
  sequence_.commit(tokens);
  written_.insert(written_.end(), tokens.begin(), tokens.end());
  sequence_.pin(start_.canvas_after(written_, sequence_.max_rows()));
  prepare_step(demands_.binds_reply());
}

bool DiffusionDecoder::retry() {
  if (!start_.rows().empty()) return false;
  sequence_.restart_block(start_.has_prediction() ? BlockRestart::as_wide : BlockRestart::narrower);
  prepare_step(demands_.binds_reply());
  return true;
}

// Applies the sampler's stopping rule to `path` in place of the argmax, and returns whether the block has converged.
bool DiffusionDecoder::settles(const Step& step, const Tokens& path) {
  last_path_.resize(path.size(), kFromLastStep);
  std::vector<CanvasRow> rows(step.rows.begin(), step.rows.begin() + std::ssize(path));
  const bool pins = has_pins();
  for (int row = 0; row < std::ssize(rows); ++row) {
    if (pins && start_.is_pinned(row)) {  // the model's uncertainty about a pinned row can change nothing
      rows[row].entropy = 0;
      rows[row].accepted = true;
    }
    rows[row].argmax = path[row];
    rows[row].previous_argmax = std::exchange(last_path_[row], path[row]);
  }
  judge(step.rule(), rows.data(), static_cast<int>(rows.size()), status_);
  return status_.settled;
}

// Asks the next step to rank each row's top tokens if the grammar may need them for a repair. A block's last step
// always ranks them, because no later step could.
void DiffusionDecoder::prepare_step(bool expects_repair) {
  const bool may_search = demands_.grammar && (expects_repair || sequence_.steps_left() == 1);
  sequence_.rank_tokens(may_search ? grammar::kOptionsPerRow : 0);
}

}  // namespace fresco
