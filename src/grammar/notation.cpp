#include "grammar/notation.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"
#include "grammar/memoize.h"
#include "grammar/regex.h"

namespace fresco::grammar {
namespace {

/// Below this, a double holds every integer exactly.
constexpr double kPastExactDoubles = 0x1p53;

std::vector<std::string> only_spelling(std::string_view text) { return {std::string(text)}; }

std::vector<std::string> spellings_of_scalar(std::string_view text) {
  const bool is_number = text.front() == '-' || (text.front() >= '0' && text.front() <= '9');
  return is_number ? spellings_of_number(text) : only_spelling(text);
}

std::vector<std::string> spellings_of_call_key(std::string_view text) {
  const std::string_view bare = text.starts_with(kQuote) ? text.substr(1, text.size() - 2) : text;
  return {std::string(bare), fmt::format("{0}{1}{0}", kQuote, bare)};
}

}  // namespace

Notation::Notation(Rules& rules, Kind kind)
    : rules_(rules),
      kind_(kind),
      spelling_(rules),
      space_(rules.repeat(spelling_.plain({{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}}), {0, kMaxWhiteSpace})) {}

RuleId Notation::number(const Numbers& numbers) {
  if (numbers.is_plainly_empty()) return kNever;
  if (numbers.multiple_of && numbers.multiple_of->units > kMaxDivisor) {
    rules_.effort().reject(fmt::format("has divisors whose common multiple is past {}; use fewer", kMaxDivisor));
  }
  // A constant becomes a literal. An enum may hold thousands, and a DFA for each would be costly.
  if (numbers.low.value == numbers.high.value && std::abs(numbers.low.value) < kPastExactDoubles) {
    return exact_number(static_cast<double>(numbers.low.value), numbers);
  }
  return memoize(numbers_, numbers, [&] {
    return rules_.machine(spell_numbers(numbers, is_comparable_, rules_.effort()), kMaxNumberCharacters,
                          [&](const CharSet& set) { return spelling_.plain(set); });
  });
}

RuleId Notation::exact_number(double value, const Numbers& numbers) {
  if (numbers.multiple_of && !numbers.multiple_of->divides(value)) return kNever;
  const RuleId as_integer = value == std::trunc(value) ? rules_.literal(fmt::format("{:.0f}", value)) : kNever;
  const RuleId as_real = numbers.whole ? kNever : rules_.literal(to_json_text(value));
  return rules_.choice({as_integer, as_real});
}

RuleId Notation::exact_string(std::string_view text) {
  return rules_.literal(kind_ == Kind::json ? to_json_text(text) : fmt::format("{0}{1}{0}", kQuote, text));
}

RuleId Notation::any_string(const Count& length) {
  const RuleId any_character = character(cut_alphabet({}));
  return quoted(rules_.repeat(any_character, length));
}

RuleId Notation::string_in(const Dfa& texts, int most_characters) {
  return quoted(rules_.machine(texts, most_characters, [&](const CharSet& set) { return character(set); }));
}

RuleId Notation::exact_key(std::string_view text) {
  return kind_ == Kind::call && bare_keys().matches(to_code_points(text)) ? rules_.literal(text) : exact_string(text);
}

RuleId Notation::key_in(const Dfa& texts) {
  const RuleId delimited = string_in(texts, kUnbounded);
  if (kind_ == Kind::json) return delimited;
  const Dfa bare_texts = intersect(texts, bare_keys(), rules_.effort());
  const RuleId bare = rules_.machine(bare_texts, kUnbounded, [&](const CharSet& set) { return spelling_.plain(set); });
  return rules_.choice({delimited, bare});
}

Notation& Notation::comparable() {
  if (!comparable_) {
    comparable_ = std::make_unique<Notation>(rules_, kind_);
    comparable_->is_comparable_ = true;
  }
  return *comparable_;
}

Distinct::Spellings Notation::scalar_spellings() { return spellings_of_scalar; }

Distinct::Spellings Notation::key_spellings() const {
  return kind_ == Kind::call ? spellings_of_call_key : only_spelling;
}

RuleId Notation::character(const CharSet& set) {
  if (kind_ == Kind::call) return spelling_.plain(set);
  return is_comparable_ ? spelling_.escaped_if_needed(set) : spelling_.escaped(set);
}

RuleId Notation::quoted(RuleId inside) {
  const RuleId quote = rules_.literal(kind_ == Kind::json ? "\"" : kQuote);
  return rules_.sequence({quote, inside, quote});
}

/// The keys that need no delimiters, because the parser of tool calls reads them back unchanged.
const Dfa& Notation::bare_keys() {
  constexpr std::string_view kWord = R"([^\s\x00-\x1F\x85:={}[\](),"']+)";
  if (!bare_keys_) bare_keys_ = compile_regex(fmt::format("{0}( {0})*", kWord), Match::whole, rules_.effort());
  return *bare_keys_;
}

}  // namespace fresco::grammar
