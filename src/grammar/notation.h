#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "grammar/numbers.h"
#include "grammar/spelling.h"

namespace fresco::grammar {

/// The most white space characters in a row. The limit is generous, because a model that may not write the indentation
/// that it wants fills those rows of the canvas by lengthening values.
inline constexpr int kMaxWhiteSpace = 64;

/// Makes the rules for scalars and keys. They are written either as JSON, or as in the model's tool calls, which have
/// bare keys, and strings between marker tokens with no escapes.
class Notation {
 public:
  enum class Kind : std::uint8_t { json, call };

  Notation(Rules& rules, Kind kind);

  [[nodiscard]] Rules& rules() const { return rules_; }
  /// The model was trained on calls whose keys are sorted, ignoring case.
  [[nodiscard]] bool sorts_keys() const { return kind_ == Kind::call; }

  /// Matches optional white space.
  [[nodiscard]] RuleId space() const { return space_; }
  RuleId number(const Numbers& numbers);

  RuleId exact_string(std::string_view text);
  RuleId any_string(const Count& length);
  RuleId string_in(const Dfa& texts, int most_characters);

  RuleId exact_key(std::string_view text);
  RuleId key_in(const Dfa& texts);

  /// A variant of this notation for values that must differ. It allows so few spellings of each scalar or key that they
  /// can be listed.
  Notation& comparable();
  /// The functions that list those spellings.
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
