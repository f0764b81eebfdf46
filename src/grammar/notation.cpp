#include "grammar/notation.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"
#include "grammar/regex.h"
#include "grammar/remember.h"

namespace fresco::grammar {

Notation::Notation(Rules& rules, Kind kind)
    : rules_(rules),
      kind_(kind),
      spelling_(rules),
      space_(rules.repeat(spelling_.plain({{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}}), {0, kMaxWhiteSpace})) {}

RuleId Notation::number(const Numbers& numbers) {
  if (numbers.low.value > numbers.high.value) return kNever;
  // An enum may hold thousands, which need no automaton each.
  if (const auto only = static_cast<double>(numbers.low.value);
      numbers.low == numbers.high && !numbers.low.exclusive && numbers.multiple_of == 1 && std::abs(only) < 0x1p53) {
    return rules_.choice({only == std::trunc(only) ? rules_.literal(fmt::format("{:.0f}", only)) : kNever,
                          numbers.whole ? kNever : rules_.literal(to_json_text(only))});
  }
  return remember(numbers_, numbers, [&] {
    return rules_.machine(spell_numbers(numbers, rules_.effort()), kMaxNumberCharacters,
                          [&](const CharSet& set) { return spelling_.plain(set); });
  });
}

RuleId Notation::exact_string(std::string_view text) {
  return rules_.literal(kind_ == Kind::json ? to_json_text(text) : fmt::format("{0}{1}{0}", kQuote, text));
}

RuleId Notation::any_string(const Count& length) { return quoted(rules_.repeat(character(cut_alphabet({})), length)); }

RuleId Notation::string_in(const Dfa& texts, int most_characters) {
  return quoted(rules_.machine(texts, most_characters, [&](const CharSet& set) { return character(set); }));
}

RuleId Notation::exact_key(std::string_view text) {
  return kind_ == Kind::call && bare_keys().matches(to_code_points(text)) ? rules_.literal(text) : exact_string(text);
}

RuleId Notation::key_in(const Dfa& texts) {
  const RuleId delimited = string_in(texts, kUnbounded);
  if (kind_ == Kind::json) return delimited;
  return rules_.choice({delimited, rules_.machine(both(texts, bare_keys(), rules_.effort()), kUnbounded,
                                                  [&](const CharSet& set) { return spelling_.plain(set); })});
}

RuleId Notation::character(const CharSet& set) {
  return kind_ == Kind::json ? spelling_.escaped(set) : spelling_.plain(set);
}

RuleId Notation::quoted(RuleId inside) {
  const RuleId quote = rules_.literal(kind_ == Kind::json ? "\"" : kQuote);
  return rules_.sequence({quote, inside, quote});
}

/// Those that the parser of calls reads back unchanged.
const Dfa& Notation::bare_keys() {
  constexpr std::string_view kWord = R"([^\s\x00-\x1F\x85:={}[\](),"']+)";
  if (!bare_keys_) bare_keys_ = compile_regex(fmt::format("{0}( {0})*", kWord), Match::whole, rules_.effort());
  return *bare_keys_;
}

}  // namespace fresco::grammar
