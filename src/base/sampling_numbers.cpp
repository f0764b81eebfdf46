#include "base/sampling_numbers.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/error.h"

namespace fresco {
namespace {

template <class T>
void assign(T& member, double value) {
  member = static_cast<T>(value);
}

template <class T>
void assign(std::optional<T>& member, double value) {
  member = static_cast<T>(value);
}

std::optional<double> value_of(const Sampling& sampling, const SamplingNumber& number) {
  return std::visit([&](auto member) { return std::optional<double>(sampling.*member); }, number.member);
}

}  // namespace

const SamplingNumber& sampling_number(std::string_view name) {
  const auto* number = std::ranges::find(kSamplingNumbers, name, &SamplingNumber::name);
  if (number == kSamplingNumbers.end()) throw std::logic_error(fmt::format("Sampling has no number {}", name));
  return *number;
}

bool is_whole(const SamplingNumber& number) {
  return std::holds_alternative<int Sampling::*>(number.member) ||
         std::holds_alternative<std::optional<int> Sampling::*>(number.member);
}

void set_number(Sampling& sampling, const SamplingNumber& number, double value) {
  std::visit([&](auto member) { assign(sampling.*member, value); }, number.member);
}

void check_numbers(const Sampling& sampling) {
  for (const SamplingNumber& number : kSamplingNumbers) {
    const double value = value_of(sampling, number).value_or(number.least);
    if (!std::isnan(value) && value >= number.least && value <= number.most) continue;
    const std::string range = number.most == SamplingNumber::kNoLimit
                                  ? fmt::format("{:g} or more", number.least)
                                  : fmt::format("a number from {:g} to {:g}", number.least, number.most);
    throw Error(ErrorKind::invalid, fmt::format("{} is {:g}; give {}", number.name, value, range),
                std::string(number.name));
  }
}

}  // namespace fresco
