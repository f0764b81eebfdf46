#pragma once

#include <span>
#include <vector>

#include "grammar/automaton.h"

namespace fresco::grammar {

/// How many of each canvas row's most likely tokens the search considers.
inline constexpr int kOptionsPerRow = 8;

struct Option {
  Token token;
  float cost;  ///< How far its logit lies below the row's best.
};

/// A row's options, the most likely first.
using RowOptions = std::array<Option, kOptionsPerRow>;

/// The part of the reply that a route is in, as far as that changes what a token costs.
enum class Stretch : std::uint8_t {
  body,
  margin,     ///< Only white space has been written, and it is ignored here.
  tool_name,  ///< Between a forced call's marker and its arguments.
};

struct Start {
  Automaton::State state;
  Stretch stretch = Stretch::body;
};

/// A valid sequence of tokens, one for each row.
struct Route {
  Tokens tokens;
  Automaton::State end;
  bool met_budget = false;  ///< Whether the search passed over a token because it left too little room.
};

/// Finds the cheapest valid tokens for these rows by beam search, from `start` until the automaton accepts or the rows
/// end. `tokens_left` must cover the distance of `start`. What is left of it after the route covers the distance of the
/// route's end.
///
/// Rows after the end cost nothing. Besides a row's options, the search tries a space and each state's way out, which
/// cost more than any option. So a route always exists.
Route find_route(Automaton& automaton, const Lexicon& lexicon, const Start& start, std::span<const RowOptions> rows,
                 int tokens_left);

}  // namespace fresco::grammar
