#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/dfa.h"

namespace fresco::grammar {

inline constexpr int kMaxNumberCharacters = 128;
/// Different decimals of so many digits are different doubles.
inline constexpr int kExactDigits = std::numeric_limits<double>::digits10;
/// Of a `multipleOf`, without its point. An automaton has a state for each remainder.
inline constexpr int kMaxDivisor = 10'000;

/// A positive number, `units / 10^places`. If it has places, its last digit is not 0.
struct Decimal {
  int units = 1;
  int places = 0;

  /// The shortest that rounds to `value`. Nothing if that is not positive, or has more units than `kMaxDivisor`.
  static std::optional<Decimal> of(double value);
  [[nodiscard]] bool divides(double value) const;

  auto operator<=>(const Decimal&) const = default;
};

struct Numbers {
  struct Bound {
    long double value;  ///< Wide enough for any 64-bit integer.
    bool exclusive = false;
    bool rounded = false;  ///< Whether the schema's own number may be up to one double away.

    auto operator<=>(const Bound&) const = default;
  };

  static constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

  Bound low{-kInfinity};
  Bound high{kInfinity};
  bool whole = false;
  bool fractional = false;  ///< Whether whole numbers are left out.
  std::optional<Decimal> multiple_of;

  /// Leaves those that are also in `other`.
  void narrow_to(const Numbers& other);
  /// If not, there may still be none.
  [[nodiscard]] bool is_plainly_empty() const;

  auto operator<=>(const Numbers&) const = default;
};

/// Their JSON texts, which are in range whether they are read exactly or rounded to a double. Whole numbers have no
/// point, and only numbers with no bound have an exponent. If they must be `comparable`, none has an exponent, and
/// those with a point have at most `kExactDigits` digits.
Dfa spell_numbers(const Numbers& numbers, bool comparable, Effort& effort);

/// The comparable texts of the same number as `text`, and the text that `to_json_text` gives for it.
std::vector<std::string> spellings_of_number(std::string_view text);

}  // namespace fresco::grammar
