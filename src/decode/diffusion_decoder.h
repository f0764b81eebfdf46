#pragma once

#include "decode/reply_decoder.h"
#include "decode/starting_canvas.h"
#include "decode/stop_rule.h"
#include "grammar/guide.h"

namespace fresco {

/// Decides when a sequence's block ends, and with which tokens.
///
/// Under a grammar or a reasoning budget, the guide's path replaces the argmax. Accepted rows then read the path's
/// token at the next step, and the block ends when the path has converged. Pinned rows overrule the argmax in the same
/// way. If the guide has to change a frozen row, the block thaws, so that the model can write around the change.
///
/// Ranking each row's top tokens slows the LM head, so a step only does so if the step before it needed them.
class DiffusionDecoder final : public ReplyDecoder {
 public:
  DiffusionDecoder(Sequence& sequence, Model& model, const grammar::Lexicon& lexicon, const grammar::Demands& demands,
                   const StartingCanvas& start, const StopRule& stops);

  std::optional<Settled> review(const Step& step) override;
  [[nodiscard]] Draft draft(const Step& step) const override;
  [[nodiscard]] std::vector<Guess> guesses(const Step& step) const override;
  [[nodiscard]] LabelLogits label_logits(const Step& step) const override;
  [[nodiscard]] std::vector<TokenOdds> odds(const Step& step, std::span<const Token> tokens,
                                            int alternatives) const override;
  void commit(std::span<const Token> tokens) override;
  bool retry() override;
  [[nodiscard]] int tokens_needed() const override { return guide_.tokens_needed(); }

 private:
  [[nodiscard]] bool has_pins() const { return written_.empty() && start_.has_pins(); }
  std::optional<Settled> review_pinned(const Step& step);
  [[nodiscard]] int early_rows() const { return stops_.early_tokens(static_cast<int>(written_.size())); }
  void replace_early_stop(const Step& step, Tokens& tokens) const;
  [[nodiscard]] bool settles(const Step& step, const Denoising& rule, const Tokens& path);
  void prepare_step(bool expects_repair);

  Sequence& sequence_;
  Model& model_;
  const grammar::Demands& demands_;
  const StartingCanvas& start_;
  const StopRule& stops_;
  grammar::Guide guide_;
  Tokens written_;
  Tokens last_path_;
  CanvasStatus status_{};
};

}  // namespace fresco
