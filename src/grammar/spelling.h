#pragma once

#include <map>

#include "grammar/rules.h"

namespace fresco::grammar {

/// Makes the rule for the bytes of one character from a set. Each rule is made once, and then reused.
class Spelling {
 public:
  explicit Spelling(Rules& rules) : rules_(rules) {}

  /// As UTF-8.
  RuleId plain(const CharSet& set);
  /// As in a JSON string: in UTF-8 where that is allowed, or by any of its escapes.
  RuleId escaped(const CharSet& set);
  /// As in a JSON string, but only in the one form that `to_json_text` writes.
  RuleId escaped_if_needed(const CharSet& set);

 private:
  /// Matches the characters of the set that JSON allows without an escape.
  RuleId unescaped(const CharSet& set);
  RuleId utf8(const CharRange& range);
  /// Matches what follows `\u`: four hexadecimal digits, or a surrogate pair.
  RuleId code_units(const CharRange& range);
  RuleId four_hex_digits(const CharRange& range);

  Rules& rules_;
  std::map<CharSet, RuleId> plain_;
  std::map<CharSet, RuleId> escaped_;
  std::map<CharSet, RuleId> escaped_if_needed_;
  std::map<CharRange, RuleId> utf8_;
  std::map<CharRange, RuleId> code_units_;
};

}  // namespace fresco::grammar
