#pragma once

#include "fresco/error.h"
#include "fresco/events.h"
#include "runtime/runner.h"

namespace fresco {

/// The state of one canvas row after a step.
struct Guess {
  Token token;
  float confidence;
  bool settled;
};

/// The tokens that a step has settled.
struct Settled {
  Tokens tokens;
  std::optional<int> hurried_from;  ///< As in `grammar::Path`.
};

/// Turns a sequence's steps into the reply's tokens, either a denoised block at a time or one by one.
class ReplyDecoder {
 public:
  virtual ~ReplyDecoder() = default;

  /// Returns the tokens that this step settles, or nothing if the block needs more steps. Throws an `Error` if the
  /// step's logits are not finite.
  virtual std::optional<Settled> review(const Step& step) = 0;

  // These describe the step that was reviewed last. The caller fills in each `Candidate::bytes`.
  [[nodiscard]] virtual Draft draft(const Step& step) const = 0;
  [[nodiscard]] virtual std::vector<Guess> guesses(const Step& /*step*/) const { return {}; }
  [[nodiscard]] virtual LabelLogits label_logits(const Step& /*step*/) const { return {}; }
  [[nodiscard]] virtual std::vector<TokenOdds> odds(const Step& step, std::span<const Token> tokens,
                                                    int alternatives) const = 0;

  /// Once `review` has settled tokens, call `commit` to keep them or `retry` to denoise the block again. `retry`
  /// returns false, and does nothing, if another attempt is not expected to give other tokens.
  virtual void commit(std::span<const Token> tokens) = 0;
  virtual bool retry() { return false; }

  /// How many more tokens a constrained reply may need to be valid, after the last commit.
  [[nodiscard]] virtual int tokens_needed() const = 0;

 protected:
  [[noreturn]] static void refuse_logits() {
    throw Error(ErrorKind::generation,
                "the model's logits hold NaN or infinity; its weights may be damaged, so download them again");
  }
};

}  // namespace fresco
