#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/panels.h"
#include "backend/rules.h"

namespace fresco::cpu {

/// The settings for sampling one token. The filters apply in this order, after the temperature.
struct DrawRule {
  float temperature = 1;
  int top_k = 0;  ///< 0 keeps all.
  float top_p = 1;
  float min_p = 0;
};

/// One row of next-token logits on the host. Their count must be a multiple of 16. A scan of a large vocabulary
/// is a noticeable part of a step, so each result is computed only when it is asked for.
class LogitRow {
 public:
  /// Applies the softcap. Returns whether all logits are finite. If they are not, the row must not be used.
  bool load(std::span<const float> logits, float softcap);

  // These three describe the model's own distribution, and ignore changes to `scores`.
  [[nodiscard]] const CanvasRow& summary() const;
  [[nodiscard]] float logprob(Token token) const;
  [[nodiscard]] std::vector<RankedToken> most_likely(int count) const;

  /// A copy of the logits, which `draw` samples from. The caller may penalise tokens in it, or rule them out.
  [[nodiscard]] std::span<float> scores();
  static constexpr float kRuledOut = -1e30F;

  /// Samples a token. `point` is a uniform random number in [0, 1).
  [[nodiscard]] Token draw(const DrawRule& rule, double point) const;

 private:
  Scratch memory_;
  std::span<float> logits_;
  std::span<float> scores_;  // the logits themselves, until the copy is asked for
  mutable std::optional<CanvasRow> summary_;
};

}  // namespace fresco::cpu
