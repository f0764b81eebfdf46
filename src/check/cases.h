#pragma once

#include <functional>
#include <string>

#include "check/trial.h"

namespace fresco::check {

/// Runs some operations, and returns what they wrote.
struct Case {
  std::string name;
  std::function<Floats(Trial&)> run;
  double bound;               ///< On `CheckResult::difference`.
  bool gives_tokens = false;  ///< Its results are either equal or wrong.
};

std::vector<Case> all_cases();

}  // namespace fresco::check
