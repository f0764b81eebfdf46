#include "grammar/regex_parser.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/text.h"

namespace fresco::grammar {
namespace {

using Kind = Regex::Kind;

constexpr std::size_t kStepsPerByte = 16;

constexpr char32_t kLastAscii = 0x7F;
/// `\cJ` is the control character whose code is that of `J`, modulo this.
constexpr char32_t kControlCharacters = 32;

// UTF-16 writes a character past the basic plane as a high and a low surrogate, each with 10 of its bits.
constexpr char32_t kHighSurrogate = 0xD800;
constexpr char32_t kLowSurrogate = 0xDC00;
constexpr char32_t kPastBasicPlane = 0x10000;
constexpr unsigned kBitsPerSurrogate = 10;

bool is_surrogate(char32_t unit, char32_t first) { return unit >> kBitsPerSurrogate == first >> kBitsPerSurrogate; }

char32_t join_surrogates(char32_t high, char32_t low) {
  return kPastBasicPlane + ((high - kHighSurrogate) << kBitsPerSurrogate) + (low - kLowSurrogate);
}

Regex wrap(Kind kind, Regex part, const Count& count = {}) {
  Regex whole{.kind = kind, .count = count};
  whole.parts.push_back(std::move(part));
  return whole;
}

Regex any_of(CharSet characters) { return {Kind::characters, std::move(characters)}; }

Regex end_of_text() { return wrap(Kind::not_ahead, any_of(complement({}))); }

CharSet only(char32_t character) { return {{character, character}}; }

bool is_single(const CharSet& set) { return set.size() == 1 && set.front().first == set.front().last; }

/// What `\d`, `\w` or `\s` stands for.
CharSet named_class(char name) {
  if (name == 'd') return {{'0', '9'}};
  if (name == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
          {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
}

class Parser {
 public:
  Parser(std::string_view text, Effort& effort) : text_(text), rest_(text), effort_(effort) {}

  Regex parse() {
    Regex regex = read_choice(0);
    if (!rest_.empty()) refuse("has a ) that closes nothing", "escape it");
    return regex;
  }

 private:
  [[noreturn]] void refuse(std::string_view problem, std::string_view remedy) const {
    const std::size_t place = to_code_points(text_.substr(0, text_.size() - rest_.size())).size();
    effort_.reject(fmt::format("{}, near character {}; {}", problem, place, remedy));
  }

  bool take(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) refuse("ends inside a class or an escape", "complete it");
    const std::string_view character = first_character(rest_);
    rest_.remove_prefix(character.size());
    return to_code_points(character).front();
  }

  /// Reads a number, or gives nothing if no digit comes next. A number that is too large saturates.
  std::optional<int> take_number(int base, std::size_t most_digits = std::string_view::npos) {
    const std::string_view digits = rest_.substr(0, most_digits);
    unsigned value = kUnbounded;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), value, base).ptr;
    if (end == digits.data()) return {};
    rest_.remove_prefix(end - digits.data());
    return std::min<unsigned>(value, kUnbounded - 1);
  }

  Regex read_choice(int depth) {
    if (depth > kMaxRegexDepth) refuse(fmt::format("nests deeper than {} groups", kMaxRegexDepth), "flatten it");
    Regex choice{Kind::choice};
    do {
      Regex& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
        Regex atom = read_atom(depth);
        const std::optional<Count> count = read_quantifier();
        if (count) take("?");  // a lazy quantifier matches the same texts
        sequence.parts.push_back(count ? wrap(Kind::repeat, std::move(atom), *count) : std::move(atom));
      }
    } while (take("|"));
    return choice;
  }

  /// A brace that does not start a quantifier is a literal brace, so it is left unread.
  std::optional<Count> read_quantifier() {
    if (take("*")) return Count{};
    if (take("+")) return Count{1};
    if (take("?")) return Count{0, 1};
    const std::string_view before = rest_;
    if (take("{,")) refuse("has a count with no minimum", "write {0,n}");
    if (!take("{")) return {};
    if (const std::optional<int> least = take_number(10)) {
      const int most = take(",") ? take_number(10).value_or(kUnbounded) : *least;
      const Count count{*least, most};
      if (count.most < count.least) refuse("has a count that runs backwards", "swap its numbers");
      if (take("}")) return count;
    }
    rest_ = before;
    return {};
  }

  Regex read_atom(int depth) {
    if (read_quantifier()) refuse("has a quantifier with nothing to repeat", "escape it");
    if (take("^") || take("\\A")) return {Kind::start};
    if (take("$") || take("\\Z") || take("\\z")) return end_of_text();
    if (take(".")) return any_of(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (take("[")) return any_of(read_class());
    if (take("(")) return read_group(depth + 1);
    return any_of(take("\\") ? read_escape() : only(take_character()));
  }

  Regex read_group(int depth) {
    Kind kind = Kind::sequence;
    if (take("?=")) {
      kind = Kind::ahead;
    } else if (take("?!")) {
      kind = Kind::not_ahead;
    } else if (take("?<=") || take("?<!")) {
      refuse("has a lookbehind, which is not supported", "match that text instead");
    } else if (take("?<") || take("?P<")) {
      while (!take(">")) take_character();
    } else if (!take("?:") && take("?")) {
      refuse("has flags or a kind of group that is not supported", "spell it out with classes");
    }
    Regex inside = read_choice(depth);
    if (!take(")")) refuse("has a ( that is never closed", "close or escape it");
    return wrap(kind, std::move(inside));
  }

  CharSet read_class() {
    const bool negated = take("^");
    const auto read_member = [&] {
      if (take("\\b")) return only('\b');  // in a class, it means a backspace
      return take("\\") ? read_escape() : only(take_character());
    };
    std::vector<CharRange> ranges;
    while (!take("]")) {
      if (rest_.starts_with("[:") && rest_.find(":]") + 1 == rest_.find(']')) {
        refuse("has a POSIX class, which is not supported", "use ranges");
      }
      CharSet member = read_member();
      if (is_single(member) && !rest_.starts_with("-]") && take("-")) {
        const CharSet last = read_member();
        if (!is_single(last) || last < member) refuse("has a range that is not in order", "correct it");
        member.front().last = last.front().last;
      }
      std::ranges::copy(member, std::back_inserter(ranges));
    }
    return negated ? complement(merged(std::move(ranges))) : merged(std::move(ranges));
  }

  CharSet read_escape() {
    constexpr std::string_view kControlNames = "0tnvfr";
    constexpr std::string_view kControls{"\0\t\n\v\f\r", 6};
    const char32_t character = take_character();
    if (character > kLastAscii || std::isalnum(static_cast<int>(character)) == 0) return only(character);
    const auto name = static_cast<char>(character);
    if (name == 'd' || name == 'w' || name == 's') return named_class(name);
    if (name == 'D' || name == 'W' || name == 'S') {
      return complement(named_class(static_cast<char>(std::tolower(name))));
    }
    if (name == 'c') return only(take_character() % kControlCharacters);
    if (name == 'x') return only(read_hex(2));
    if (name == 'u') return only(read_unicode_escape());
    if (const std::size_t control = kControlNames.find(name); control != std::string_view::npos) {
      return only(kControls[control]);
    }
    refuse(fmt::format("has \\{}, which is not supported", name),
           "do without backreferences, word boundaries and Unicode properties");
  }

  char32_t read_hex(std::size_t digits) {
    const std::size_t before = rest_.size();
    const std::optional<int> value = take_number(16, digits);
    if (!value || before - rest_.size() != digits) refuse("has an escape with too few hex digits", "complete it");
    return *value;
  }

  char32_t read_unicode_escape() {
    if (take("{")) {
      const auto value = static_cast<char32_t>(take_number(16).value_or(kUnbounded));
      if (value > kLastCharacter || !take("}")) refuse("has an escape that is no character", "correct it");
      return value;
    }
    const char32_t unit = read_hex(4);
    const std::string_view before = rest_;
    if (is_surrogate(unit, kHighSurrogate) && take("\\u") && !rest_.starts_with('{')) {
      const char32_t low = read_hex(4);
      if (is_surrogate(low, kLowSurrogate)) return join_surrogates(unit, low);
    }
    rest_ = before;
    return unit;
  }

  std::string_view text_;
  std::string_view rest_;
  Effort& effort_;
};

}  // namespace

Regex parse_regex(std::string_view text, Effort& effort) {
  effort.spend(kStepsPerByte * text.size());
  return Parser(text, effort).parse();
}

}  // namespace fresco::grammar
