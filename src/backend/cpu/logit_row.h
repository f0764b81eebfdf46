#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/panels.h"
#include "backend/rules.h"

namespace fresco::cpu {

/// Which tokens a draw may give, and how. The filters apply in this order, after the temperature.
struct DrawRule {
  float temperature = 1;
  int top_k = 0;  ///< 0 keeps all.
  float top_p = 1;
  float min_p = 0;
};

/// One row of next-token logits on the host. Their count is a multiple of 16. A pass over a large vocabulary is a
/// noticeable part of a step, so each is made only when it is asked for.
class LogitRow {
 public:
  /// Applies the softcap. Returns whether all logits are finite; if not, the row is of no use.
  bool load(std::span<const float> logits, float softcap);

  // What the model believes, whatever has been done to the `scores`.
  [[nodiscard]] const CanvasRow& summary() const;
  [[nodiscard]] float logprob(Token token) const;
  [[nodiscard]] std::vector<RankedToken> most_likely(int count) const;

  /// What is drawn from: a copy of the logits, to be penalised or ruled out.
  [[nodiscard]] std::span<float> scores();
  static constexpr float kRuledOut = -1e30F;

  /// `point` is uniform in [0, 1).
  [[nodiscard]] Token draw(const DrawRule& rule, double point) const;

 private:
  Scratch memory_;
  std::span<float> logits_;
  std::span<float> scores_;  // the logits themselves, until the copy is asked for
  mutable std::optional<CanvasRow> summary_;
};

}  // namespace fresco::cpu
