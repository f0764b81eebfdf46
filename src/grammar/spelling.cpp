#include "grammar/spelling.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "grammar/memoize.h"

namespace fresco::grammar {
namespace {

constexpr char32_t kPastBasicPlane = 0x10000;
constexpr std::array<CharRange, 3> kNeedEscapes{{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}};

/// A set of numbers, given as a range for each digit, the most significant first.
using Block = std::vector<CharRange>;

/// Divides a range of numbers into blocks of `digits` digits. Each digit but the first has `bits` bits. In decimal, 17
/// to 42 would give the blocks 1[7-9], [2-3][0-9] and 4[0-2].
std::vector<Block> blocks_of(const CharRange& range, unsigned digits, unsigned bits) {
  std::vector<Block> blocks;
  for (char32_t first = range.first; first <= range.last;) {
    // The block's last `free` digits take all their values, and the digit before them takes as many as it can.
    unsigned free = 0;
    const auto span = [&](unsigned count) { return char32_t{1} << (count * bits); };
    const auto can_be_free = [&](unsigned count) {
      return first % span(count) == 0 && first + span(count) - 1 <= range.last;
    };
    while (free + 1 < digits && can_be_free(free + 1)) ++free;
    const char32_t whole_spans = (range.last - first + 1) / span(free);
    char32_t last = first + whole_spans * span(free) - 1;
    if (free + 1 < digits) last = std::min<char32_t>(last, first | (span(free + 1) - 1));
    Block& block = blocks.emplace_back();
    for (unsigned place = digits; place-- > 0;) {
      const char32_t mask = place + 1 == digits ? ~char32_t{0} : span(1) - 1;
      block.push_back({(first / span(place)) & mask, (last / span(place)) & mask});
    }
    first = last + 1;
  }
  return blocks;
}

/// The intersection of two ranges. If that is empty, its `first` is past its `last`.
CharRange overlap(const CharRange& a, const CharRange& b) {
  return {std::max(a.first, b.first), std::min(a.last, b.last)};
}

RuleId bytes_from(Rules& rules, char32_t base, const CharRange& range) {
  if (range.first > range.last) return kNever;
  return rules.range(static_cast<Symbol>(base + range.first), static_cast<Symbol>(base + range.last));
}

}  // namespace

RuleId Spelling::plain(const CharSet& set) {
  return memoize(plain_, set, [&] {
    std::vector<RuleId> options;
    for (const CharRange& range : set) options.push_back(utf8(range));
    return rules_.choice(std::move(options));
  });
}

RuleId Spelling::escaped(const CharSet& set) {
  constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
  constexpr std::string_view kEscapes = "\"\\/bfnrt";
  return memoize(escaped_, set, [&] {
    std::vector<RuleId> units;
    for (const CharRange& range : set) units.push_back(code_units(range));
    std::vector<RuleId> escapes{rules_.sequence({rules_.literal("u"), rules_.choice(std::move(units))})};
    for (std::size_t i = 0; i < kEscaped.size(); ++i) {
      if (contains(set, kEscaped[i])) escapes.push_back(rules_.literal(kEscapes.substr(i, 1)));
    }
    return rules_.choice({unescaped(set), rules_.sequence({rules_.literal("\\"), rules_.choice(std::move(escapes))})});
  });
}

RuleId Spelling::escaped_if_needed(const CharSet& set) {
  return memoize(escaped_if_needed_, set, [&] {
    std::vector<RuleId> options{unescaped(set)};
    for (const CharRange& range : kNeedEscapes) {
      for (char32_t character = range.first; character <= range.last; ++character) {
        if (!contains(set, character)) continue;
        const std::string quoted = to_json_text(std::string(1, static_cast<char>(character)));
        options.push_back(rules_.literal(quoted.substr(1, quoted.size() - 2)));
      }
    }
    return rules_.choice(std::move(options));
  });
}

RuleId Spelling::unescaped(const CharSet& set) {
  std::vector<CharRange> left_out = complement(set);
  left_out.insert(left_out.end(), kNeedEscapes.begin(), kNeedEscapes.end());
  return plain(complement(merged(std::move(left_out))));
}

RuleId Spelling::utf8(const CharRange& range) {
  // For encodings of 1 to 4 bytes: the characters that have that length, and the fixed bits of the lead byte.
  constexpr std::array<CharRange, 4> kLengths{
      {{0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xFFFF}, {kPastBasicPlane, kLastCharacter}}};
  constexpr std::array<char32_t, 4> kLeads{0, 0xC0, 0xE0, 0xF0};
  constexpr char32_t kContinuation = 0x80;
  constexpr unsigned kBitsPerContinuation = 6;
  return memoize(utf8_, range, [&] {
    std::vector<RuleId> options;
    for (unsigned more = 0; more < kLengths.size(); ++more) {
      for (const Block& block : blocks_of(overlap(range, kLengths[more]), 1 + more, kBitsPerContinuation)) {
        std::vector<RuleId> bytes;
        for (const CharRange& digit : block) {
          const char32_t fixed_bits = bytes.empty() ? kLeads[more] : kContinuation;
          bytes.push_back(bytes_from(rules_, fixed_bits, digit));
        }
        options.push_back(rules_.sequence(bytes));
      }
    }
    return rules_.choice(std::move(options));
  });
}

RuleId Spelling::code_units(const CharRange& range) {
  constexpr unsigned kBitsPerSurrogate = 10;
  constexpr char32_t kHigh = 0xD800 - (kPastBasicPlane >> kBitsPerSurrogate);
  constexpr char32_t kLow = 0xDC00;
  return memoize(code_units_, range, [&] {
    std::vector<RuleId> options{four_hex_digits(overlap(range, {0, kPastBasicPlane - 1}))};
    for (const Block& pair : blocks_of(overlap(range, {kPastBasicPlane, kLastCharacter}), 2, kBitsPerSurrogate)) {
      options.push_back(
          rules_.sequence({four_hex_digits({kHigh + pair[0].first, kHigh + pair[0].last}), rules_.literal("\\u"),
                           four_hex_digits({kLow + pair[1].first, kLow + pair[1].last})}));
    }
    return rules_.choice(std::move(options));
  });
}

RuleId Spelling::four_hex_digits(const CharRange& range) {
  constexpr unsigned kDigits = 4;
  constexpr unsigned kBitsPerDigit = 4;
  constexpr std::size_t kRangesMergedPerStep = 4;
  std::vector<RuleId> options;
  for (const Block& block : blocks_of(range, kDigits, kBitsPerDigit)) {
    std::vector<RuleId> digits;
    for (const CharRange& digit : block) {
      std::vector<CharRange> characters;
      for (char32_t value = digit.first; value <= digit.last; ++value) {
        for (const std::u32string_view set : {U"0123456789abcdef", U"0123456789ABCDEF"}) {
          characters.push_back({set[value], set[value]});
        }
      }
      rules_.effort().spend(characters.size() / kRangesMergedPerStep);
      digits.push_back(plain(merged(std::move(characters))));
    }
    options.push_back(rules_.sequence(digits));
  }
  return rules_.choice(std::move(options));
}

}  // namespace fresco::grammar
