#pragma once

#include <unordered_map>

#include "backend/cpu/logit_row.h"
#include "decode/reply_decoder.h"
#include "decode/stop_rule.h"
#include "decode/token_rule.h"
#include "grammar/guide.h"

namespace fresco {

/// Draws each token on the host, where penalties, filters and a grammar can see the whole vocabulary.
class AutoregressiveDecoder final : public ReplyDecoder {
 public:
  AutoregressiveDecoder(Sequence& sequence, const grammar::Lexicon& lexicon, const Prompt& prompt,
                        const TokenRule& rule, const grammar::Demands& demands, const StopRule& stops);

  std::optional<Settled> review(const Step& step) override;
  [[nodiscard]] Draft draft(const Step& step) const override;
  [[nodiscard]] std::vector<TokenOdds> odds(const Step& step, std::span<const Token> tokens,
                                            int alternatives) const override;
  void commit(std::span<const Token> tokens) override;
  [[nodiscard]] int tokens_needed() const override { return guide_.tokens_needed(); }

 private:
  void penalise();

  Sequence& sequence_;
  const TokenRule& rule_;
  const StopRule& stops_;
  grammar::Guide guide_;
  cpu::LogitRow row_;
  Token last_token_;
  int written_tokens_ = 0;
  // How often each token is in the reply, or 0 if it is only in the prompt. The map is empty if there is no penalty.
  std::unordered_map<Token, int> counts_;
};

}  // namespace fresco
