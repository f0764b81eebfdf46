#pragma once

#include <cstddef>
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

  void move_to(std::string_view place) { place_ = place; }

  void spend(std::size_t steps) {
    spent_ += steps;
    if (spent_ > kMaxSteps) {
      reject(fmt::format("takes more than {} steps to compile; use fewer or simpler patterns, alternatives and bounds",
                         kMaxSteps));
    }
  }

  [[noreturn]] void reject(std::string_view problem) const {
    throw Error(ErrorKind::invalid, fmt::format("{} {}", place_, problem), place_);
  }

 private:
  std::string place_;
  std::size_t spent_ = 0;
};

}  // namespace fresco::grammar
