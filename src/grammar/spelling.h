#pragma once

#include <map>

#include "grammar/rules.h"

namespace fresco::grammar {

/// Makes rules for one character of a set, each of them once.
class Spelling {
 public:
  explicit Spelling(Rules& rules) : rules_(rules) {}

  /// As UTF-8.
  RuleId plain(const CharSet& set);
  /// As in a JSON string: in UTF-8 where that is allowed, or by any of its escapes.
  RuleId escaped(const CharSet& set);
  /// As in a JSON string, in the one way that `to_json_text` has.
  RuleId escaped_if_needed(const CharSet& set);

 private:
  /// For those that JSON allows as they are.
  RuleId unescaped(const CharSet& set);
  RuleId utf8(const CharRange& range);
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
