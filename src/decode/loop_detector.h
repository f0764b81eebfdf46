#pragma once

#include <algorithm>
#include <array>

#include "fresco/sampling.h"
#include "fresco/token.h"

namespace fresco {

/// Tells when a reply's last `kLoopTokens` repeat exactly, with a period of at most `kMaxLoopPeriod`.
class LoopDetector {
 public:
  void push(Token token) {
    for (int period = 1; period <= std::min(count_, kMaxLoopPeriod); ++period) {
      const bool repeats = recent_[(count_ - period) % kMaxLoopPeriod] == token;
      int& run = runs_[period - 1];
      run = repeats ? run + 1 : 0;
      found_ |= period + run >= kLoopTokens;
    }
    recent_[count_++ % kMaxLoopPeriod] = token;
  }

  [[nodiscard]] bool found() const { return found_; }

 private:
  std::array<Token, kMaxLoopPeriod> recent_{};  // a ring buffer of the latest tokens
  std::array<int, kMaxLoopPeriod> runs_{};  // for each period, how many of the last tokens equal the one that far back
  int count_ = 0;
  bool found_ = false;
};

}  // namespace fresco
