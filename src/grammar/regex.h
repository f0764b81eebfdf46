#pragma once

#include <cstdint>
#include <string_view>

#include "grammar/dfa.h"

namespace fresco::grammar {

enum class Match : std::uint8_t { whole, anywhere };

/// The DFA of the texts that a regular expression matches. `parse_regex` says which syntax is allowed.
Dfa compile_regex(std::string_view text, Match match, Effort& effort);

}  // namespace fresco::grammar
