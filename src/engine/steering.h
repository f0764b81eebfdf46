#pragma once

#include "engine/runner.h"
#include "grammar/guide.h"

namespace fresco {

/// Decides when a sequence's block ends, and with which tokens. Under demands that is the guide's path in place of the
/// argmax: accepted rows read the path's token at the next step, and it is the path that has to settle.
///
/// Listing each row's likely tokens slows the head, so a step only does so if the one before needed them.
class Steering {
 public:
  Steering(Sequence& sequence, Model& model, const grammar::Lexicon& lexicon, const grammar::Demands& demands);

  /// The block's tokens, if this step ends it.
  std::optional<Tokens> review(const Step& step);
  /// One of these follows a block's end.
  void commit(std::span<const Token> block);
  void restart_block();

 private:
  [[nodiscard]] bool settles(const Step& step, const Tokens& path);
  void prepare_step(bool expects_repair);

  Sequence& sequence_;
  Model& model_;
  const grammar::Demands& demands_;
  grammar::Guide guide_;
  Tokens last_path_;
  CanvasStatus status_{};
};

}  // namespace fresco
