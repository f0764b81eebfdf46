#include "grammar/guide.h"

#include <algorithm>
#include <stdexcept>

namespace fresco::grammar {
namespace {

constexpr std::size_t kMaxAutomatonBytes = 32U << 20U;

Path certain(std::optional<Path> path) {
  if (!path) throw std::logic_error("a constrained reply has no room to end");
  return std::move(*path);
}

std::unique_ptr<Automaton> automaton_for(const Rules& rules, RuleId root) {
  return root == kNever ? nullptr : std::make_unique<Automaton>(rules, root);
}

void limit_memory(Automaton* automaton, Automaton::State& state) {
  if (automaton != nullptr && automaton->size() > kMaxAutomatonBytes) state = automaton->forget_all_but(state);
}

bool is_marker(std::string_view symbols) { return static_cast<Symbol>(symbols.front()) > kLastByte; }

/// Returns the one-row route that holds `token`, or nothing if the grammar refuses the token.
std::optional<Route> route_of(Token token, const Lexicon& lexicon, Automaton& automaton, Automaton::State state) {
  const Automaton::State end = automaton.next(state, lexicon.symbols(token));
  return end == Automaton::kDead ? std::nullopt : std::optional(Route{{token}, end});
}

}  // namespace

int Demands::least_tokens() const {
  return binds_reply() ? grammar->rules.distance(grammar->reply) + (starts_in_thought ? 1 : 0) : 0;
}

void Guide::Walk::add(Token token, bool bound) {
  path.tokens.push_back(token);
  path.bound.push_back(bound);
}

void Guide::Walk::cut_with(Token token) {
  add(token, false);
  is_cut = true;
}

void Guide::Walk::hurry_from(int first_row) { path.hurried_from = path.hurried_from.value_or(first_row); }

Guide::Guide(const Lexicon& lexicon, Demands demands) : lexicon_(&lexicon), demands_(std::move(demands)) {
  if (const ReplyGrammar* grammar = demands_.grammar.get()) {
    reply_ = automaton_for(grammar->rules, grammar->reply);
    arguments_ = automaton_for(grammar->rules, grammar->arguments);
  }
  if (reply_) place_.part = Part::opening;
  if (demands_.starts_in_thought) place_.part = Part::thought;
}

std::optional<Path> Guide::follow(std::span<const Token> argmax, int tokens_left) {
  // A distance may overestimate the tokens needed, so the room to finish is only checked at the end of the model's own
  // tokens.
  return trace({.argmax = argmax, .tokens_left = tokens_left, .keeps_room = false});
}

Path Guide::repair(std::span<const RowOptions> rows, int tokens_left) {
  Tokens argmax;
  for (const RowOptions& row : rows) argmax.push_back(row.front().token);
  return certain(trace({argmax, rows, tokens_left, demands_.binds_reply()}));
}

bool Guide::allows(Token token, int tokens_left) {
  const std::string_view symbols = lexicon_->symbols(token);
  if (place_.part == Part::held_arguments) return arguments_->next(place_.arguments_state, symbols) != Automaton::kDead;
  if (place_.part != Part::opening && place_.part != Part::bound) return true;

  const bool opens_thought = place_.part == Part::opening && symbols == kOpenThought;
  const bool opens_call = symbols == kOpenCall && may_call_instead(place_);
  // A thought or a call has to be closed before the answer, which takes one more token.
  if (opens_thought || opens_call) return reply_->distance(place_.reply_state) + 1 < tokens_left;
  const Automaton::State state = reply_->next(place_.reply_state, symbols);
  return state != Automaton::kDead && reply_->distance(state) < tokens_left;
}

Path Guide::take(Token token, int tokens_left) {
  return certain(trace({.argmax = {&token, 1}, .tokens_left = tokens_left, .keeps_room = demands_.binds_reply()}));
}

std::optional<Path> Guide::trace(Walk walk) {
  limit_memory(reply_.get(), place_.reply_state);
  limit_memory(arguments_.get(), place_.arguments_state);
  reached_ = place_;
  while (walk.row() < walk.end() && reached_.part != Part::done && !walk.is_cut) {
    if (!advance(walk)) return {};
  }
  if (tokens_needed(reached_) > walk.tokens_left - walk.row()) return {};
  while (!walk.is_cut && walk.row() < std::ssize(walk.argmax)) walk.add(walk.argmax[walk.row()], false);
  return std::move(walk.path);
}

bool Guide::advance(Walk& walk) {
  switch (reached_.part) {
    case Part::bound:
      return write_bound(walk);
    case Part::held_arguments:
      return write_held_arguments(walk);
    case Part::opening:
      open_reply(walk);
      break;
    case Part::head:
      write_head(walk);
      break;
    case Part::after_call:
      write_after_call(walk);
      break;
    case Part::thought:
    case Part::text:
    case Part::arguments:
    case Part::string:
    case Part::done:
      write_free(walk);
      break;
  }
  return true;
}

void Guide::open_reply(Walk& walk) {
  const bool wants_to_think = next_symbols(walk) == kOpenThought;
  if (wants_to_think && walk.room() > tokens_needed({Part::thought})) {
    write_free(walk);
    return;
  }
  if (wants_to_think) walk.hurry_from(walk.row());
  reached_.part = Part::bound;
}

void Guide::write_free(Walk& walk) {
  const std::string_view symbols = next_symbols(walk);
  if (reached_.part == Part::thought && symbols != kCloseThought) {
    const bool leaves_thought = symbols == kEnd || symbols == kOpenCall;
    const bool spent_its_budget = reached_.thought_tokens >= demands_.thought_tokens.value_or(kUnbounded);
    const bool should_close = leaves_thought ? demands_.binds_reply() : spent_its_budget;
    const bool has_no_room = walk.room() <= tokens_needed(reached_);
    if (should_close || has_no_room) {
      if (!should_close) walk.hurry_from(walk.row());
      walk.cut_with(lexicon_->token(kCloseThought));
      read_free(kCloseThought);
      return;
    }
  }
  walk.add(walk.argmax[walk.row()], false);
  read_free(symbols);
}

bool Guide::write_bound(Walk& walk) {
  if (may_call_instead(reached_) && skip_to_call(walk)) return true;

  std::optional<Route> route;
  if (walk.rows.empty()) {
    route = route_of(walk.argmax[walk.row()], *lexicon_, *reply_, reached_.reply_state);
    if (!route) return false;
  } else {
    const bool in_margin = demands_.grammar->has_margin && !reached_.has_answer;
    const Start start{reached_.reply_state, in_margin ? Stretch::margin : Stretch::body};
    const std::span<const RowOptions> rows = walk.rows.subspan(walk.row());
    route = find_route(*reply_, *lexicon_, start, rows.first(walk.end() - walk.row()), walk.room());
    if (route->met_budget) {
      const Tokens unhurried = find_route(*reply_, *lexicon_, start, rows, kUnbounded).tokens;
      const auto parting = std::ranges::mismatch(route->tokens, unhurried).in1;
      if (parting != route->tokens.end())
        walk.hurry_from(walk.row() + static_cast<int>(parting - route->tokens.begin()));
    }
  }
  for (const Token token : route->tokens) {
    walk.add(token, true);
    reached_.has_answer |= !is_white_space(lexicon_->symbols(token));
  }
  reached_.reply_state = route->end;
  if (reply_->accepts(route->end)) reached_.part = Part::done;
  return true;
}

// Moves on to a call that the model opens further along the canvas, and returns whether it did. A constrained reply
// cannot hold the words before the call, so they are replaced by white space, as words before JSON are.
bool Guide::skip_to_call(Walk& walk) {
  const auto ahead = walk.argmax.subspan(walk.row(), walk.end() - walk.row());
  const auto marker = std::ranges::find_if(
      ahead, [&](Token token) { return lexicon_->symbols(token) == kOpenCall || lexicon_->symbols(token) == kEnd; });
  if (marker == ahead.end() || lexicon_->symbols(*marker) != kOpenCall) return false;
  const int skipped = static_cast<int>(marker - ahead.begin());
  if (skipped > 0 && !demands_.grammar->has_margin && !reached_.has_call) return false;

  Place in_head = reached_;
  in_head.part = Part::head;
  if (walk.room() - skipped <= tokens_needed(in_head)) {
    walk.hurry_from(walk.row());
    return false;
  }
  for (int i = 0; i < skipped; ++i) walk.add(lexicon_->token(" "), true);
  walk.add(*marker, false);
  read_free(kOpenCall);
  return true;
}

void Guide::write_head(Walk& walk) {
  const std::string_view symbols = next_symbols(walk);
  if (walk.room() <= tokens_needed(reached_)) {
    walk.hurry_from(walk.row());
    abandon_head(walk);
  } else if (is_marker(symbols) && symbols != kForeign) {
    abandon_head(walk);
  } else if (const std::size_t opener = symbols.find_first_of(ToolNames::kOpeners); opener != std::string_view::npos) {
    open_arguments(walk, opener);
  } else {
    walk.add(walk.argmax[walk.row()], false);
    if (symbols != kForeign) reached_.head += symbols;
  }
}

// The token at this row may hold the end of the name, the opener, and the start of the arguments.
void Guide::open_arguments(Walk& walk, std::size_t opener) {
  const std::string_view symbols = next_symbols(walk);
  const std::string_view end_of_name = symbols.substr(0, opener);
  const ReplyGrammar& grammar = *demands_.grammar;
  const std::optional<std::string> tool = grammar.tools.read_head(reached_.head + std::string(end_of_name));
  const std::optional<Automaton::State> start = tool ? grammar.start_arguments(*arguments_, *tool) : std::nullopt;
  if (!start) {
    abandon_head(walk);
    return;
  }

  Automaton::State state = arguments_->next(*start, symbols.substr(opener));
  if (state != Automaton::kDead) {
    walk.add(walk.argmax[walk.row()], true);
  } else if (end_of_name.empty()) {
    walk.add(lexicon_->token("{"), true);
    state = arguments_->next(*start, "{");
  } else {
    // The name must not change, so it gets rows of its own, and the model opens the arguments again.
    const Token token = lexicon_->spell(end_of_name).front().token;
    walk.cut_with(token);
    reached_.head += lexicon_->symbols(token);
    return;
  }
  reached_.part = Part::held_arguments;
  reached_.arguments_state = state;
  reached_.has_call = true;
}

// Gives up on a call's head that cannot be read. In an unconstrained reply, the model writes the rest freely. In a
// constrained reply, the call is closed and dropped.
void Guide::abandon_head(Walk& walk) {
  if (!demands_.binds_reply()) {
    reached_.part = Part::arguments;
    return;
  }
  walk.cut_with(lexicon_->token(kCloseCall));
  reached_.part = reached_.has_call ? Part::after_call : Part::bound;
}

// Arguments are never shortened to fit the token budget. A call that the budget cuts is dropped.
bool Guide::write_held_arguments(Walk& walk) {
  const Automaton::State start = reached_.arguments_state;
  const std::optional<Route> route =
      walk.rows.empty() ? route_of(walk.argmax[walk.row()], *lexicon_, *arguments_, start)
                        : find_route(*arguments_, *lexicon_, {start},
                                     walk.rows.subspan(walk.row(), walk.end() - walk.row()), kUnbounded);
  if (!route) return false;
  for (const Token token : route->tokens) walk.add(token, true);
  reached_.arguments_state = route->end;
  if (arguments_->accepts(route->end)) reached_.part = demands_.binds_reply() ? Part::after_call : Part::text;
  return true;
}

void Guide::write_after_call(Walk& walk) {
  if (skip_to_call(walk)) return;
  const std::string_view symbols = next_symbols(walk);
  if (is_white_space(symbols)) {
    walk.add(walk.argmax[walk.row()], false);
    return;
  }
  walk.add(symbols == kEnd ? walk.argmax[walk.row()] : lexicon_->token(kEnd), true);
  reached_.part = Part::done;
}

std::string_view Guide::next_symbols(const Walk& walk) const { return lexicon_->symbols(walk.argmax[walk.row()]); }

bool Guide::may_call_instead(const Place& place) const { return arguments_ && !place.has_answer; }

int Guide::tokens_needed(const Place& place) const {
  if (!demands_.binds_reply() || place.part == Part::done || place.has_call) return 0;
  const int closing_marker = place.part == Part::thought || place.part == Part::head ? 1 : 0;
  return reply_->distance(place.reply_state) + closing_marker;
}

// Tracks which part of the reply an unconstrained token leads to, by the same rules as `ReplyParser`.
void Guide::read_free(std::string_view symbols) {
  Part& part = reached_.part;
  if (part == Part::thought) reached_.thought_tokens += 1;
  if (symbols == kEnd) {
    part = Part::done;
  } else if (symbols == kQuote && (part == Part::arguments || part == Part::string)) {
    part = part == Part::string ? Part::arguments : Part::string;
  } else if (part == Part::string) {
    return;
  } else if (symbols == kOpenThought) {
    part = Part::thought;
  } else if (symbols == kOpenCall) {
    part = arguments_ ? Part::head : Part::arguments;
    reached_.head.clear();
  } else if (symbols == kCloseThought || (symbols == kCloseCall && part == Part::arguments)) {
    part = demands_.binds_reply() ? Part::bound : Part::text;
  }
}

}  // namespace fresco::grammar
