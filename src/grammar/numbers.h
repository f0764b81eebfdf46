#pragma once

#include <limits>

#include "grammar/dfa.h"

namespace fresco::grammar {

inline constexpr int kMaxNumberCharacters = 128;

struct Numbers {
  struct Bound {
    long double value;  ///< Wide enough for any 64-bit integer.
    bool exclusive = false;

    auto operator<=>(const Bound&) const = default;
  };

  static constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

  Bound low{-kInfinity};
  Bound high{kInfinity};
  bool whole = false;
  int multiple_of = 1;  ///< If they are whole.

  /// Leaves those that are also in `other`.
  void narrow_to(const Numbers& other);

  auto operator<=>(const Numbers&) const = default;
};

/// Their JSON texts, which are in range whether they are read exactly or rounded to a double. Whole numbers have no
/// point, and only numbers with no bound have an exponent.
Dfa spell_numbers(const Numbers& numbers, Effort& effort);

}  // namespace fresco::grammar
