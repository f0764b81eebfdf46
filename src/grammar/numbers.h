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
/// Two different decimals with at most this many digits never round to the same double.
inline constexpr int kExactDigits = std::numeric_limits<double>::digits10;
/// The largest `multipleOf`, read without its decimal point. The DFA has a state for each remainder.
inline constexpr int kMaxDivisor = 10'000;

/// A positive number, `units / 10^places`. If it has places, its last digit is not 0.
struct Decimal {
  int units = 1;
  int places = 0;

  /// The shortest decimal that rounds to `value`. It gives nothing if that is not positive, or has more units than
  /// `kMaxDivisor`.
  static std::optional<Decimal> of(double value);
  [[nodiscard]] bool divides(double value) const;

  auto operator<=>(const Decimal&) const = default;
};

/// A set of numbers, as a schema's keywords describe it.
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

  /// Keeps only the numbers that are also in `other`.
  void narrow_to(const Numbers& other);
  /// A quick test. The set may be empty even if this returns false.
  [[nodiscard]] bool is_plainly_empty() const;

  auto operator<=>(const Numbers&) const = default;
};

/// The DFA of the numbers' JSON texts. Each text is in range whether it is read exactly or rounded to a double.
///
/// Integers have no point, and only a set without bounds has exponents. If the texts must be `comparable`, none has an
/// exponent, and those with a point have at most `kExactDigits` digits.
Dfa spell_numbers(const Numbers& numbers, bool comparable, Effort& effort);

/// All comparable texts of the same number as `text`, and the text that `to_json_text` gives for it.
std::vector<std::string> spellings_of_number(std::string_view text);

}  // namespace fresco::grammar
