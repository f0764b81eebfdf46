#include "check/check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/cases.h"
#include "fresco/error.h"

namespace fresco {
namespace {

using check::Floats;

double share_that_differs(const Floats& actual, const Floats& expected) {
  const int count =
      std::transform_reduce(actual.begin(), actual.end(), expected.begin(), 0, std::plus{}, std::not_equal_to{});
  return count / static_cast<double>(expected.size());
}

double largest_difference(const Floats& actual, const Floats& expected) {
  float largest = 0;
  float difference = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(actual[i])) return INFINITY;
    largest = std::max(largest, std::abs(expected[i]));
    difference = std::max(difference, std::abs(actual[i] - expected[i]));
  }
  return difference / largest;
}

}  // namespace

void check_device(Backend& device, Backend& cpu, const std::function<void(const CheckResult&)>& report) {
  int id = 0;
  const auto results_on = [&](Backend& backend, const check::Case& each) {
    check::Trial trial(backend, ++id);
    return each.run(trial);
  };
  for (const check::Case& each : check::all_cases()) {
    CheckResult result{.name = each.name, .bound = each.bound};
    const Floats expected = results_on(cpu, each);
    try {
      result.difference =
          (each.gives_tokens ? share_that_differs : largest_difference)(results_on(device, each), expected);
    } catch (const Error& error) {
      result.error = error.what();
    }
    report(result);
    if (result.error && device.lost()) return;
  }
}

}  // namespace fresco
