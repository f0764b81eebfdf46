#include "decode/autoregressive_decoder.h"

namespace fresco {

AutoregressiveDecoder::AutoregressiveDecoder(Sequence& sequence, const grammar::Lexicon& lexicon, const Prompt& prompt,
                                             const TokenRule& rule, const grammar::Demands& demands,
                                             const StopRule& stops)
    : sequence_(sequence), rule_(rule), stops_(stops), guide_(lexicon, demands), last_token_(prompt.tokens.back()) {
  if (rule_.repetition_penalty == 1) return;
  for (const Token token : prompt.tokens) counts_[token] = 0;
}

// Masking the whole vocabulary is slow, so it is only done after the grammar has refused a first draw. Without top-k,
// top-p or min-p, the two draws together give each valid token exactly its share of the probability.
std::optional<Settled> AutoregressiveDecoder::review(const Step& step) {
  if (!row_.load(step.logits, rule_.softcap)) refuse_logits();
  penalise();
  if (stops_.early_tokens(written_tokens_) > 0) {
    for (const Token stop : stops_.tokens) row_.scores()[stop] = cpu::LogitRow::kRuledOut;
  }
  const auto draw = [&](int attempt) {
    // The top 53 of the 64 random bits make a uniform double in [0, 1).
    const double uniform = static_cast<double>(random_bits(step.rule(), attempt) >> 11U) * 0x1p-53;
    return row_.draw(rule_.draw, uniform);
  };
  const int tokens_left = sequence_.tokens_left();
  Token token = draw(0);
  bool is_hurried = false;
  if (!guide_.allows(token, tokens_left)) {
    is_hurried = guide_.allows(token, grammar::kUnbounded);
    const std::span scores = row_.scores();
    for (Token other = 0; other < std::ssize(scores); ++other) {
      if (!guide_.allows(other, tokens_left)) scores[other] = cpu::LogitRow::kRuledOut;
    }
    token = draw(1);
  }
  grammar::Path path = guide_.take(token, tokens_left);
  return Settled{std::move(path.tokens), is_hurried ? 0 : path.hurried_from};
}

Draft AutoregressiveDecoder::draft(const Step& /*step*/) const {
  const CanvasRow& row = row_.summary();
  return {.canvas = {last_token_}, .argmax = {row.argmax}, .top_logit = {row.top_logit}, .entropy = {row.entropy}};
}

std::vector<TokenOdds> AutoregressiveDecoder::odds(const Step& /*step*/, std::span<const Token> tokens,
                                                   int alternatives) const {
  TokenOdds odds{{.token = tokens.front(), .logprob = row_.logprob(tokens.front())}};
  for (const RankedToken& other : row_.most_likely(alternatives))
    odds.top.push_back({.token = other.token, .logprob = row_.logprob(other.token)});
  return {odds};
}

void AutoregressiveDecoder::commit(std::span<const Token> tokens) {
  last_token_ = tokens.front();
  written_tokens_ += 1;
  if (rule_.repetition_penalty != 1 || rule_.presence_penalty != 0 || rule_.frequency_penalty != 0)
    counts_[last_token_] += 1;
  guide_.commit();
  sequence_.commit(tokens);
}

void AutoregressiveDecoder::penalise() {
  for (const auto& [token, count] : counts_) {
    float& score = row_.scores()[token];
    score = score > 0 ? score / rule_.repetition_penalty : score * rule_.repetition_penalty;
    if (count > 0) score -= rule_.presence_penalty + rule_.frequency_penalty * static_cast<float>(count);
  }
}

}  // namespace fresco
