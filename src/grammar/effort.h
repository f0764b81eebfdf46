#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace fresco::grammar {

/// Bounds the time and memory that one request's constraints may take to compile, and knows the place that is being
/// compiled, so that every refusal names it.
class Effort {
 public:
  /// A step is about one edge of an automaton, or one part of a rule.
  static constexpr std::size_t kMaxSteps = 8'000'000;

  /// Is told how many steps have been spent, at each `kStepsPerReport`. It may wait, or throw.
  using Observer = std::function<void(std::size_t steps)>;
  static constexpr std::size_t kStepsPerReport = 16'384;

  void report_to(Observer observer) { observer_ = std::move(observer); }

  void move_to(std::string_view place) { place_ = place; }

  void spend(std::size_t steps) {
    spent_ += steps;
    if (spent_ > kMaxSteps) {
      reject(fmt::format("takes more than {} steps to compile; use fewer or simpler patterns, alternatives and bounds",
                         kMaxSteps));
    }
    if (observer_ && spent_ >= reported_ + kStepsPerReport) {
      reported_ = spent_;
      observer_(spent_);
    }
  }

  [[noreturn]] void reject(std::string_view problem) const {
    throw Error(ErrorKind::invalid, fmt::format("{} {}", place_, problem), place_);
  }

 private:
  std::string place_;
  std::size_t spent_ = 0;
  std::size_t reported_ = 0;
  Observer observer_;
};

}  // namespace fresco::grammar
