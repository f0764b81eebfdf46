#include "grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "grammar/regex.h"

namespace fresco::grammar {
namespace {

/// No number of `kMaxNumberCharacters` comes near it.
constexpr long double kFar = 1e200L;

int compare(int a, int b) { return a < b ? -1 : a > b ? 1 : 0; }

/// These walkers trust the text to be a number.
struct DigitWalker {
  template <class Key>
  static void add_cuts(const Key& /*key*/, std::vector<char32_t>& cuts) {
    for (char32_t character = '-'; character <= '9' + 1; ++character) cuts.push_back(character);
  }
};

/// Compares a number with a limit, digit by digit.
class Comparison : public DigitWalker {
 public:
  struct Key {
    bool negative = false;
    bool in_fraction = false;
    int digits = 0;  // of this part, as far as they matter
    int order = 0;   // of the magnitudes

    auto operator<=>(const Key&) const = default;
  };

  /// It accepts the limit, and the numbers on one `side`: 1 for above, or -1.
  Comparison(std::string_view limit, int side) : negative_(limit.starts_with('-') && limit != "-0"), side_(side) {
    limit.remove_prefix(limit.starts_with('-') ? 1 : 0);
    whole_ = limit.substr(0, limit.find('.'));
    fraction_ = limit.substr(std::min(whole_.size() + 1, limit.size()));
  }

  [[nodiscard]] bool accepts(const Key& key) const {
    const Key last = key.in_fraction ? key : at_point(key);
    const int magnitude = last.order == 0 && last.digits < std::ssize(fraction_) ? -1 : last.order;
    return side_ * (key.negative ? -1 : 1) * (key.negative == negative_ ? magnitude : 1) >= 0;
  }

  [[nodiscard]] std::optional<Key> next(Key key, char32_t character) const {
    if (character == '-') return Key{.negative = true};
    if (character == '.') return at_point(key);
    if (character < '0' || character > '9') return {};
    const std::string& part = key.in_fraction ? fraction_ : whole_;
    const int length = static_cast<int>(part.size());
    if (key.order == 0) key.order = compare(static_cast<int>(character), key.digits < length ? part[key.digits] : '0');
    key.digits = key.in_fraction && key.order != 0 ? 0 : std::min(key.digits + 1, length + 1);
    return key;
  }

 private:
  [[nodiscard]] Key at_point(const Key& key) const {
    const int by_length = compare(key.digits, static_cast<int>(whole_.size()));
    return {key.negative, true, 0, by_length != 0 ? by_length : key.order};
  }

  bool negative_;
  int side_;
  std::string whole_;
  std::string fraction_;
};

struct Remainder : DigitWalker {
  static bool accepts(int rest) { return rest == 0; }

  [[nodiscard]] std::optional<int> next(int rest, char32_t character) const {
    if (character == '-') return 0;
    if (character < '0' || character > '9') return {};
    return static_cast<int>((std::int64_t{rest} * 10 + (character - '0')) % divisor);
  }

  int divisor;
};

/// The last number within the bound, in decimal. The numbers lie on its `side`.
std::string limit_of(const Numbers::Bound& bound, int side, bool whole) {
  const long double value = std::clamp(bound.value, -kFar, kFar);
  const long double inward = side * Numbers::kInfinity;
  if (whole) {
    const long double inside = bound.exclusive ? std::nextafter(value, inward) : value;
    return fmt::format("{:.0f}", side > 0 ? std::ceil(inside) : std::floor(inside));
  }
  // Rounding keeps order, so whatever is past the shortest text of a double rounds to that double or past it.
  auto inside = static_cast<double>(value);
  if ((inside - value) * side < 0 || (bound.exclusive && inside == value)) inside = std::nexttoward(inside, inward);
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), inside, std::chars_format::fixed).ptr};
}

}  // namespace

void Numbers::narrow_to(const Numbers& other) {
  low = std::max(low, other.low);
  if (other.high.value < high.value || (other.high.value == high.value && other.high.exclusive)) high = other.high;
  whole |= other.whole;
  multiple_of =
      static_cast<int>(std::min<std::int64_t>(std::lcm<std::int64_t>(multiple_of, other.multiple_of), kUnbounded));
}

Dfa spell_numbers(const Numbers& numbers, Effort& effort) {
  std::string syntax = numbers.whole ? R"(-?(0|[1-9]\d*))" : R"(-?(0|[1-9]\d*)(\.\d+)?)";
  if (numbers == Numbers{}) syntax += R"(|-?\d(\.\d{1,17})?[eE][+-]?\d\d?)";
  Dfa dfa = compile_regex(syntax, Match::whole, effort);
  for (const auto& [bound, side] : {std::pair(numbers.low, 1), std::pair(numbers.high, -1)}) {
    if (std::isinf(bound.value)) continue;
    const Comparison comparison(limit_of(bound, side, numbers.whole), side);
    dfa = both(dfa, explore(Comparison::Key{}, comparison, effort), effort);
  }
  return numbers.multiple_of > 1 ? both(dfa, explore(0, Remainder{{}, numbers.multiple_of}, effort), effort) : dfa;
}

}  // namespace fresco::grammar
