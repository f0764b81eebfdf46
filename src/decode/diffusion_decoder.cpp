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

bool changes_frozen_row(const Step& step, const Tokens& tokens, const Tokens& path) {
  for (int row = 0; row < std::ssize(path); ++row) {
    if (step.is_frozen(row) && path[row] != tokens[row]) return true;
  }
  return false;
}

}  // namespace

DiffusionDecoder::DiffusionDecoder(Sequence& sequence, Model& model, const grammar::Lexicon& lexicon,
                                   const grammar::Demands& demands, const StartingCanvas& start, const StopRule& stops)
    : sequence_(sequence), model_(model), demands_(demands), start_(start), stops_(stops), guide_(lexicon, demands) {
  sequence_.pin(start_.canvas_after({}, sequence_.max_rows()));
  prepare_step(demands_.binds_reply());
}

std::optional<Settled> DiffusionDecoder::review(const Step& step) {
  if (step.status.failed) refuse_logits();
  if (has_pins()) return review_pinned(step);
  const bool is_last = sequence_.steps_left() == 0;
  const bool is_guided = demands_.grammar || demands_.thought_tokens;
  if (!is_guided && !step.status.settled && !is_last) return {};
  Tokens tokens = step.tokens();
  replace_early_stop(step, tokens);
  if (!is_guided) return Settled{std::move(tokens)};

  std::optional<grammar::Path> path = guide_.follow(tokens, sequence_.tokens_left());
  prepare_step(!path);
  if (!path && step.rule().ranked_tokens >= grammar::kOptionsPerRow) {
    path = guide_.repair(options_of(step, model_.ranked_tokens(step.segment)), sequence_.tokens_left());
  }
  Denoising rule = step.rule();
  if (path && changes_frozen_row(step, tokens, path->tokens)) {
    sequence_.thaw();
    rule.freezes = false;
  }
  const bool settled = settles(step, rule, path ? path->tokens : tokens);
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
  Tokens canvas = step.tokens();
  start_.hold(canvas);
  if (settles(step, step.rule(), canvas) || sequence_.steps_left() == 0) return Settled{std::move(canvas)};
  for (int row = 0; row < std::ssize(canvas); ++row) {
    if (!start_.is_pinned(row)) canvas[row] = kFromLastStep;
  }
  sequence_.pin(std::move(canvas));
  return {};
}

// The rows after an early stop token were written to follow the end of the reply. So the block ends with that row,
// which takes its best other token.
void DiffusionDecoder::replace_early_stop(const Step& step, Tokens& tokens) const {
  const auto early = std::span(tokens).first(std::min<std::size_t>(early_rows(), tokens.size()));
  const auto row = static_cast<int>(std::ranges::find_first_of(early, stops_.tokens) - early.begin());
  if (row == std::ssize(early)) return;
  tokens.resize(row + 1);
  const std::vector<RankedToken> ranked = model_.ranked_tokens(step.segment);
  for (const RankedToken& other : std::span(ranked).subspan(area(row, kMaxAlternatives), step.rule().ranked_tokens)) {
    if (stops_.stops_at(tokens.back())) tokens.back() = other.token;
  }
}

Draft DiffusionDecoder::draft(const Step& step) const {
  Draft draft{.step = step.rule().step, .argmax = step.argmax(), .schedule = step.rule().schedule};
  for (const CanvasRow& row : step.rows) {
    draft.canvas.push_back(row.input);
    draft.top_logit.push_back(row.top_logit);
    draft.entropy.push_back(row.entropy);
    if (is_adaptive(step.rule())) draft.untempered_entropy.push_back(row.untempered_entropy);
  }
  return draft;
}

std::vector<Guess> DiffusionDecoder::guesses(const Step& step) const {
  const bool pins = has_pins();
  Tokens canvas = step.tokens();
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
    if (tokens[index] != row.argmax) {
      odds.chosen.logprob = kUnlistedLogprob;
      if (step.is_frozen(index))
        odds.chosen = candidate({tokens[index], model_.logits_at(step.segment, index, {&tokens[index], 1}).front()});
    }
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
bool DiffusionDecoder::settles(const Step& step, const Denoising& rule, const Tokens& path) {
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
  judge(rule, rows.data(), static_cast<int>(rows.size()), status_);
  return status_.settled;
}

// Asks the next step to rank each row's top tokens if the grammar may need them for a repair. A block's last step
// always ranks them, because no later step could. An early stop token needs one more candidate than there are stop
// tokens.
void DiffusionDecoder::prepare_step(bool expects_repair) {
  const bool may_search = demands_.grammar && (expects_repair || sequence_.steps_left() == 1);
  const int for_stops = early_rows() > 0 ? std::min(static_cast<int>(stops_.tokens.size()) + 1, kMaxAlternatives) : 0;
  sequence_.rank_tokens(std::max(may_search ? grammar::kOptionsPerRow : 0, for_stops));
}

}  // namespace fresco
