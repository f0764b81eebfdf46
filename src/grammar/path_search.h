#pragma once

#include <span>
#include <vector>

#include "grammar/automaton.h"

namespace fresco::grammar {

/// How many of each row's most likely tokens a search wants to know.
inline constexpr int kOptionsPerRow = 8;

struct Option {
  Token token;
  float cost;  ///< How far its logit lies below the row's best.
};

/// The best first.
using RowOptions = std::array<Option, kOptionsPerRow>;

/// Where a route is, as far as that changes what a token costs.
enum class Stretch : std::uint8_t {
  body,
  margin,     ///< There has been only white space, which means nothing here.
  tool_name,  ///< Between a forced call's marker and its arguments.
};

struct Start {
  Automaton::State state;
  Stretch stretch = Stretch::body;
};

struct Route {
  Tokens tokens;
  Automaton::State end;
  bool met_budget = false;  ///< Whether the search passed over a token because it left too little room.
};

/// The cheapest tokens that a beam search finds for these rows, from `start` until the automaton accepts or the rows
/// end. It ends no farther from accepting than what is left of `tokens_left`, which must cover the distance of `start`.
///
/// Rows after the end cost nothing. Besides a row's options it tries white space and each state's way out, at a cost
/// above all of them, so there always is a route.
Route find_route(Automaton& automaton, const Lexicon& lexicon, const Start& start, std::span<const RowOptions> rows,
                 int tokens_left);

}  // namespace fresco::grammar
