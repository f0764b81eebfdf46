#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar/dfa.h"

namespace fresco::grammar {

inline constexpr int kMaxRegexDepth = 64;

/// A node of the syntax tree.
struct Regex {
  enum class Kind : std::uint8_t { characters, sequence, choice, repeat, start, ahead, not_ahead };

  Kind kind = Kind::sequence;
  CharSet characters;
  std::vector<Regex> parts;  ///< A repeat and a lookahead have exactly one part.
  Count count;
};

/// Reads ECMA-262's syntax, as JSON Schema does, from valid UTF-8. It refuses backreferences, lookbehind, word
/// boundaries, Unicode properties and flags, and says at which character.
Regex parse_regex(std::string_view text, Effort& effort);

}  // namespace fresco::grammar
