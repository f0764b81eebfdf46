#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "grammar/numbers.h"
#include "grammar/spelling.h"

namespace fresco::grammar {

/// In a row. A model that may not write the indentation that it means to fills those rows by lengthening values.
inline constexpr int kMaxWhiteSpace = 64;

/// How the smallest parts of a value are written: as JSON, or as in the model's calls, which have bare keys and
/// delimited strings with no escapes.
class Notation {
 public:
  enum class Kind : std::uint8_t { json, call };

  Notation(Rules& rules, Kind kind);

  [[nodiscard]] Rules& rules() const { return rules_; }
  /// The model was trained on calls whose keys are sorted, ignoring case.
  [[nodiscard]] bool sorts_keys() const { return kind_ == Kind::call; }

  /// White space, or none.
  [[nodiscard]] RuleId space() const { return space_; }
  RuleId number(const Numbers& numbers);

  RuleId exact_string(std::string_view text);
  RuleId any_string(const Count& length);
  RuleId string_in(const Dfa& texts, int most_characters);

  RuleId exact_key(std::string_view text);
  RuleId key_in(const Dfa& texts);

  /// The same notation with so few ways to write a scalar or a key that they can be listed.
  Notation& comparable();
  /// These list them.
  [[nodiscard]] static Distinct::Spellings scalar_spellings();
  [[nodiscard]] Distinct::Spellings key_spellings() const;

 private:
  RuleId exact_number(double value, const Numbers& numbers);
  RuleId character(const CharSet& set);
  RuleId quoted(RuleId inside);
  const Dfa& bare_keys();

  Rules& rules_;
  Kind kind_;
  bool is_comparable_ = false;
  Spelling spelling_;
  RuleId space_;
  std::map<Numbers, RuleId> numbers_;
  std::optional<Dfa> bare_keys_;
  std::unique_ptr<Notation> comparable_;
};

}  // namespace fresco::grammar
