#include "engine/steering.h"

#include "backend/rules.h"

namespace fresco {
namespace {

/// For a token that a constraint put in, and the step did not list. OpenAI uses the same.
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

Steering::Steering(Sequence& sequence, Model& model, const grammar::Lexicon& lexicon, const grammar::Demands& demands)
    : sequence_(sequence), model_(model), demands_(demands), guide_(lexicon, demands) {
  prepare_step(demands_.binds_reply());
}

std::optional<Tokens> Steering::review(const Step& step) {
  if (step.status.failed) refuse_logits();
  const bool is_last = sequence_.steps_left() == 0;
  Tokens argmax = step.argmax();
  if (!demands_.grammar && !demands_.thought_tokens) {
    return step.status.settled || is_last ? std::optional(std::move(argmax)) : std::nullopt;
  }
  std::optional<grammar::Path> path = guide_.follow(argmax, sequence_.tokens_left());
  prepare_step(!path);
  if (!path && step.rule().ranked_tokens >= grammar::kOptionsPerRow) {
    path = guide_.repair(options_of(step, model_.ranked_tokens(step.segment)), sequence_.tokens_left());
  }
  const bool settled = settles(step, path ? path->tokens : argmax);
  if (!path) return {};
  if (settled || is_last) return std::move(path->tokens);
  for (std::size_t row = 0; row < path->tokens.size(); ++row) {
    if (!path->bound[row] || !step.rows[row].accepted) path->tokens[row] = kFromLastStep;
  }
  sequence_.pin(std::move(path->tokens));
  return {};
}

Draft Steering::draft(const Step& step) const {
  Draft draft{.step = step.rule().step, .argmax = step.argmax()};
  for (const CanvasRow& row : step.rows) {
    draft.canvas.push_back(row.input);
    draft.top_logit.push_back(row.top_logit);
    draft.entropy.push_back(row.entropy);
  }
  return draft;
}

std::vector<TokenOdds> Steering::odds(const Step& step, std::span<const Token> tokens, int alternatives) const {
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

void Steering::commit(std::span<const Token> tokens) {
  guide_.commit();
  sequence_.commit(tokens);
  prepare_step(demands_.binds_reply());
}

bool Steering::retry() {
  sequence_.restart_block();
  prepare_step(demands_.binds_reply());
  return true;
}

bool Steering::settles(const Step& step, const Tokens& path) {
  last_path_.resize(path.size(), kFromLastStep);
  std::vector<CanvasRow> rows(step.rows.begin(), step.rows.begin() + std::ssize(path));
  for (std::size_t row = 0; row < rows.size(); ++row) {
    rows[row].argmax = path[row];
    rows[row].previous_argmax = std::exchange(last_path_[row], path[row]);
  }
  judge(step.rule(), rows.data(), static_cast<int>(rows.size()), status_);
  return status_.settled;
}

// A block's last step has no other after it to ask.
void Steering::prepare_step(bool expects_repair) {
  const bool may_search = demands_.grammar && (expects_repair || sequence_.steps_left() == 1);
  sequence_.rank_tokens(may_search ? grammar::kOptionsPerRow : 0);
}

}  // namespace fresco
