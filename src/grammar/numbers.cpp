#include "grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/json.h"
#include "grammar/regex.h"

namespace fresco::grammar {
namespace {

/// Bounds are clamped to this. No number of `kMaxNumberCharacters` digits comes near it.
constexpr long double kFar = 1e200L;

/// The sides of a bound. They are signs, so a product with one mirrors a comparison.
constexpr int kAbove = 1;
constexpr int kBelow = -1;

int compare(int a, int b) {
  if (a == b) return 0;
  return a < b ? -1 : 1;
}

/// The base of the walkers below, for `explore`. They assume that the text is a number, since each is intersected with
/// the DFA of the syntax.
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
    int digits = 0;  // read in this part, counted only as far as they matter
    int order = 0;   // -1, 0 or 1: how the magnitude so far compares with the limit's

    auto operator<=>(const Key&) const = default;
  };

  /// Accepts the limit itself, and the numbers on one `side` of it, `kAbove` or `kBelow`.
  Comparison(std::string_view limit, int side) : negative_(limit.starts_with('-') && limit != "-0"), side_(side) {
    limit.remove_prefix(limit.starts_with('-') ? 1 : 0);
    whole_ = limit.substr(0, limit.find('.'));
    fraction_ = limit.substr(std::min(whole_.size() + 1, limit.size()));
  }

  [[nodiscard]] bool accepts(const Key& key) const {
    const Key last = key.in_fraction ? key : at_point(key);
    const bool limit_has_more_digits = last.order == 0 && last.digits < std::ssize(fraction_);
    const int by_magnitude = limit_has_more_digits ? -1 : last.order;
    const int sign = key.negative ? -1 : 1;
    const int by_value = key.negative == negative_ ? sign * by_magnitude : sign;
    return side_ * by_value >= 0;
  }

  [[nodiscard]] std::optional<Key> next(Key key, char32_t character) const {
    if (character == '-') return Key{.negative = true};
    if (character == '.') return at_point(key);
    if (character < '0' || character > '9') return {};
    const std::string& part = key.in_fraction ? fraction_ : whole_;
    const int length = static_cast<int>(part.size());
    const char limit_digit = key.digits < length ? part[key.digits] : '0';
    if (key.order == 0) key.order = compare(static_cast<int>(character), limit_digit);
    // After the point, the first digit that differs decides. All states that have decided alike are one.
    const bool is_decided = key.in_fraction && key.order != 0;
    key.digits = is_decided ? 0 : std::min(key.digits + 1, length + 1);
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

/// Divides a number by a decimal, digit by digit.
struct Remainder : DigitWalker {
  struct Key {
    int rest = 0;
    bool in_fraction = false;
    int places = 0;  // the digits after the point, up to as many as the divisor has

    auto operator<=>(const Key&) const = default;
  };

  [[nodiscard]] bool accepts(const Key& key) const {
    int rest = key.rest;
    for (int place = key.places; place < divisor.places; ++place) rest = rest * 10 % divisor.units;
    return rest == 0;
  }

  [[nodiscard]] std::optional<Key> next(Key key, char32_t character) const {
    if (character == '-') return Key{};
    if (character == '.') return Key{key.rest, true, key.places};
    if (character < '0' || character > '9') return {};
    const auto digit = static_cast<int>(character - '0');
    if (key.in_fraction && key.places == divisor.places) return digit == 0 ? std::optional(key) : std::nullopt;
    key.rest = (key.rest * 10 + digit) % divisor.units;
    key.places += key.in_fraction ? 1 : 0;
    return key;
  }

  Decimal divisor;
};

/// The shortest text without an exponent that rounds to `value`.
std::string fixed_text(double value) {
  constexpr std::size_t kLongest = 400;  // the smallest double has 324 places
  std::array<char, kLongest> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed).ptr};
}

/// If the result has more units than `kMaxDivisor`, their exact number means nothing. The caller refuses it.
Decimal least_common_multiple(Decimal a, Decimal b) {
  if (a.units > kMaxDivisor || b.units > kMaxDivisor) return {kMaxDivisor + 1};
  if (a.places > b.places) std::swap(a, b);
  // `missing` is the factor that `a` lacks. Each place that `b` has more than `a` supplies a factor of up to 10.
  int missing = b.units / std::gcd(a.units, b.units);
  for (int place = a.places; place < b.places; ++place) missing /= std::gcd(missing, 10);
  Decimal multiple{a.units * missing, a.places};
  for (; multiple.places > 0 && multiple.units % 10 == 0; --multiple.places) multiple.units /= 10;
  return multiple;
}

/// The tighter of two bounds. The allowed numbers lie on the given `side` of both.
Numbers::Bound tighter(const Numbers::Bound& a, const Numbers::Bound& b, int side) {
  if (a.value == b.value) return {a.value, a.exclusive || b.exclusive, a.rounded || b.rounded};
  return a.value * side > b.value * side ? a : b;
}

std::string syntax_of(const Numbers& numbers, bool comparable) {
  std::string whole = R"(-?(0|[1-9]\d*))";
  const std::string few_digits = fmt::format(R"((?=-?[\d.]{{1,{}}}$))", kExactDigits + 1);
  if (numbers.whole) return whole;
  // With more digits, a fraction might round to an integer.
  if (numbers.fractional) return few_digits + whole + R"(\.0*[1-9]\d*)";
  if (comparable) return whole + "|" + few_digits + whole + R"(\.\d+)";
  const std::string plain = whole + R"((\.\d+)?)";
  return numbers == Numbers{} ? plain + R"(|-?\d(\.\d{1,17})?[eE][+-]?\d\d?)" : plain;
}

/// The outermost number that the bound allows, in decimal. The allowed numbers lie on the given `side` of the bound.
std::string limit_of(const Numbers::Bound& bound, int side, bool whole) {
  const long double inward = side * Numbers::kInfinity;
  const long double sure = bound.rounded ? std::nexttoward(static_cast<double>(bound.value), inward) : bound.value;
  const long double value = std::clamp(sure, -kFar, kFar);
  if (whole) {
    const long double inside = bound.exclusive ? std::nextafter(value, inward) : value;
    return fmt::format("{:.0f}", side == kAbove ? std::ceil(inside) : std::floor(inside));
  }
  // Rounding is monotonic, so any text past the shortest text of a double rounds to that double or past it.
  auto inside = static_cast<double>(value);
  const bool is_outside = (inside - value) * side < 0 || (bound.exclusive && inside == value);
  if (is_outside) inside = std::nexttoward(inside, inward);
  return fixed_text(inside);
}

}  // namespace

std::optional<Decimal> Decimal::of(double value) {
  std::string digits = fixed_text(value);
  Decimal decimal{0, 0};
  if (const std::size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    decimal.places = static_cast<int>(digits.size() - point);
  }
  std::from_chars(digits.data(), digits.data() + digits.size(), decimal.units);
  return decimal.units > 0 && decimal.units <= kMaxDivisor ? std::optional(decimal) : std::nullopt;
}

bool Decimal::divides(double value) const {
  const Remainder remainder{{}, *this};
  Remainder::Key key;
  for (const char character : fixed_text(value)) {
    const std::optional<Remainder::Key> next = remainder.next(key, character);
    if (!next) return false;
    key = *next;
  }
  return remainder.accepts(key);
}

void Numbers::narrow_to(const Numbers& other) {
  low = tighter(low, other.low, kAbove);
  high = tighter(high, other.high, kBelow);
  whole |= other.whole;
  fractional |= other.fractional;
  if (other.multiple_of) {
    multiple_of = multiple_of ? least_common_multiple(*multiple_of, *other.multiple_of) : *other.multiple_of;
  }
}

bool Numbers::is_plainly_empty() const {
  if (low.value != high.value) return low.value > high.value || (whole && fractional);
  const bool is_whole = std::trunc(low.value) == low.value;
  return low.exclusive || high.exclusive || (is_whole ? fractional : whole);
}

Dfa spell_numbers(const Numbers& numbers, bool comparable, Effort& effort) {
  Dfa dfa = compile_regex(syntax_of(numbers, comparable), Match::whole, effort);
  for (const auto& [bound, side] : {std::pair(numbers.low, kAbove), std::pair(numbers.high, kBelow)}) {
    if (std::isinf(bound.value)) continue;
    const Comparison comparison(limit_of(bound, side, numbers.whole), side);
    dfa = intersect(dfa, explore(Comparison::Key{}, comparison, effort), effort);
  }
  if (!numbers.multiple_of) return dfa;
  return intersect(dfa, explore(Remainder::Key{}, Remainder{{}, *numbers.multiple_of}, effort), effort);
}

std::vector<std::string> spellings_of_number(std::string_view text) {
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_integer = text.find_first_of(".e") == std::string_view::npos;
  std::string magnitude = is_integer ? std::string(text) : fixed_text(value);
  if (magnitude.starts_with('-')) magnitude.erase(0, 1);

  std::vector<std::string> spellings{to_json_text(value)};
  const auto add = [&] {
    if (value >= 0) spellings.push_back(magnitude);
    if (value <= 0) spellings.push_back("-" + magnitude);
  };
  add();
  if (magnitude.find('.') == std::string::npos) magnitude += '.';
  while (magnitude.size() <= kExactDigits) {
    magnitude += '0';
    add();
  }
  return spellings;
}

}  // namespace fresco::grammar
