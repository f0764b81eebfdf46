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

Stretch first_stretch(const ReplyGrammar& grammar) {
  return !grammar.binds_reply ? Stretch::tool_name : grammar.has_margin ? Stretch::margin : Stretch::body;
}

}  // namespace

int Demands::least_tokens() const {
  return binds_reply() ? grammar->rules.distance(grammar->root) + (starts_in_thought ? 1 : 0) : 0;
}

Guide::Guide(const Lexicon& lexicon, Demands demands) : lexicon_(&lexicon), demands_(std::move(demands)) {
  if (demands_.grammar) automaton_ = std::make_unique<Automaton>(demands_.grammar->rules, demands_.grammar->root);
  if (demands_.binds_reply()) place_.part = Part::opening;
  if (demands_.starts_in_thought) place_.part = Part::thought;
}

std::optional<Path> Guide::follow(std::span<const Token> argmax, int tokens_left) {
  // Distances are cautious, so the model's own tokens are only judged by where they end.
  return trace(argmax, {}, tokens_left, false);
}

Path Guide::repair(std::span<const RowOptions> rows, int tokens_left) {
  Tokens argmax;
  for (const RowOptions& row : rows) argmax.push_back(row.front().token);
  return certain(trace(argmax, rows, tokens_left, demands_.binds_reply()));
}

bool Guide::allows(Token token, int tokens_left) {
  if (!automaton_ || (place_.part != Part::opening && place_.part != Part::bound)) return true;
  const std::string_view symbols = lexicon_->symbols(token);
  if (place_.part == Part::opening && symbols == kOpenThought) return tokens_needed({Part::thought}) < tokens_left;
  const Automaton::State state = automaton_->next(place_.state, symbols);
  return state != Automaton::kDead && tokens_needed({Part::bound, state}) < tokens_left;
}

Token Guide::take(Token token, int tokens_left) {
  return certain(trace({&token, 1}, {}, tokens_left, demands_.binds_reply())).tokens.front();
}

std::optional<Path> Guide::trace(std::span<const Token> argmax, std::span<const RowOptions> rows, int tokens_left,
                                 bool keeps_room) {
  if (automaton_ && automaton_->size() > kMaxAutomatonBytes) place_.state = automaton_->forget_all_but(place_.state);
  reached_ = place_;

  const int length = std::min(static_cast<int>(argmax.size()), tokens_left);
  Path path;
  bool cut = false;
  for (int row = 0; row < length && reached_.part != Part::done && !cut; row = static_cast<int>(path.tokens.size())) {
    const std::string_view symbols = lexicon_->symbols(argmax[row]);
    const int room = keeps_room ? tokens_left - row : kUnbounded;
    if (reached_.part == Part::opening && (symbols != kOpenThought || room <= tokens_needed({Part::thought}))) {
      reached_.part = Part::bound;
    }
    if (reached_.part != Part::bound) {
      cut = reached_.part == Part::thought && must_close_thought(symbols, room);
      path.tokens.push_back(cut ? lexicon_->token(kCloseThought) : argmax[row]);
      path.bound.push_back(false);
      read_free(lexicon_->symbols(path.tokens.back()));
    } else if (!rows.empty()) {
      const Start start{reached_.state,
                        reached_.state == Automaton::kStart ? first_stretch(*demands_.grammar) : Stretch::body};
      read_bound(find_route(*automaton_, *lexicon_, start, rows.subspan(row, length - row), room), path);
    } else if (const Automaton::State state = automaton_->next(reached_.state, symbols); state != Automaton::kDead) {
      read_bound({{argmax[row]}, state}, path);
    } else {
      return {};
    }
  }
  if (tokens_needed(reached_) > tokens_left - std::ssize(path.tokens)) return {};
  if (!cut) std::ranges::copy(argmax.subspan(path.tokens.size()), std::back_inserter(path.tokens));
  path.bound.resize(path.tokens.size());
  return path;
}

bool Guide::must_close_thought(std::string_view next, int tokens_left) const {
  if (next == kCloseThought) return false;
  if (next == kEnd || next == kOpenCall) return demands_.binds_reply();
  return reached_.thought_tokens >= demands_.thought_tokens.value_or(kUnbounded) ||
         tokens_left <= tokens_needed(reached_);
}

// The parts change as they do for the reply's parser.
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
    part = automaton_ ? Part::bound : Part::arguments;
    reached_.state = Automaton::kStart;
  } else if (symbols == kCloseThought || (symbols == kCloseCall && part == Part::arguments)) {
    part = demands_.binds_reply() ? Part::bound : Part::text;
  }
}

void Guide::read_bound(const Route& route, Path& path) {
  std::ranges::copy(route.tokens, std::back_inserter(path.tokens));
  path.bound.resize(path.tokens.size(), true);
  reached_.state = route.end;
  if (!automaton_->accepts(route.end)) return;
  reached_.part = Part::arguments;
  read_free(lexicon_->symbols(route.tokens.back()));
}

int Guide::tokens_needed(const Place& place) const {
  if (!demands_.binds_reply() || place.part == Part::done) return 0;
  return automaton_->distance(place.state) + (place.part == Part::thought ? 1 : 0);
}

}  // namespace fresco::grammar
