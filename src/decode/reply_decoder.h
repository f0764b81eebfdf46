#pragma once

#include "fresco/error.h"
#include "fresco/events.h"
#include "runtime/runner.h"

namespace fresco {

/// A row as it stands after a step.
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

/// How a reply's tokens come of its steps: a denoised block at a time, or one by one.
class ReplyDecoder {
 public:
  virtual ~ReplyDecoder() = default;

  /// The tokens that this step settles, if it does. Throws an `Error` if its logits are not finite.
  virtual std::optional<Settled> review(const Step& step) = 0;

  // About the step that was reviewed last. Candidates have no bytes yet.
  [[nodiscard]] virtual Draft draft(const Step& step) const = 0;
  [[nodiscard]] virtual std::vector<Guess> guesses(const Step& /*step*/) const { return {}; }
  [[nodiscard]] virtual LabelLogits label_logits(const Step& /*step*/) const { return {}; }
  [[nodiscard]] virtual std::vector<TokenOdds> odds(const Step& step, std::span<const Token> tokens,
                                                    int alternatives) const = 0;

  /// One of these follows the tokens that were settled. `retry` returns whether other tokens are to be expected.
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
