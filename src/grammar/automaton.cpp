#include "grammar/automaton.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/numbers.h"
#include "grammar/distinct_reader.h"
#include "grammar/memoize.h"

namespace fresco::grammar {
namespace {

constexpr Range kAllSymbols{0, std::numeric_limits<Symbol>::max()};
/// A frame that expands to more stacks than this is deferred.
constexpr std::size_t kMaxEagerFanOut = 64;
/// `size` estimates what a state and a set of links take, with their entries in the maps, as multiples of their own
/// size.
constexpr std::size_t kStateOverhead = 4;
constexpr std::size_t kLinksOverhead = 2;

/// `range` divides the symbols into those below it, inside it and above it. This gives the class that holds `symbol`.
Range class_around(Symbol symbol, const Range& range) {
  if (symbol < range.first) return {kAllSymbols.first, static_cast<Symbol>(range.first - 1)};
  if (symbol > range.last) return {static_cast<Symbol>(range.last + 1), kAllSymbols.last};
  return range;
}

/// `Rule` keeps its large kinds behind a pointer. This gives that pointer, or null if the rule is of another kind.
template <class Kind>
const Kind* boxed(const Rule& rule) {
  const auto* box = std::get_if<std::shared_ptr<const Kind>>(&rule);
  return box != nullptr ? box->get() : nullptr;
}

}  // namespace

std::size_t Automaton::LinksHash::operator()(const Members::Links& links) const {
  const std::hash<Members::LinkSet> hash;
  return scramble(hash(links.due)) + hash(links.closed);
}

Automaton::Automaton(const Rules& rules, RuleId root) : rules_(&rules), root_(root) {
  moves_.emplace_back().fill(kUnknown);
  link_ids_.emplace(links_.front(), 0);
  intern_state({});  // kDead
  add({root}, Stacks::kBottom);
  closure();  // kStart
}

Automaton::Automaton(Automaton&& other) noexcept = default;
Automaton& Automaton::operator=(Automaton&& other) noexcept = default;
Automaton::~Automaton() = default;

std::size_t Automaton::size() const {
  std::size_t bytes = size_ + stacks_.work() + kLinksOverhead * sizeof(Members::Links) * links_.size();
  for (const auto& reader : std::views::values(readers_)) bytes += reader->size();
  return bytes;
}

Automaton::State Automaton::forget_all_but(State state) {
  Automaton fresh(*rules_, root_);
  std::vector<Stack> stacks(states_[state].stacks.begin(), states_[state].stacks.end());
  fresh.stacks_.adopt(stacks_, stacks, [&](Frame frame, Stack below) {
    frame.links = fresh.intern_links(links_[frame.links]);
    if (boxed<Distinct>((*rules_)[frame.rule]) != nullptr) {
      frame.place = fresh.reader_of(frame.rule).adopt(reader_of(frame.rule), frame.place);
    }
    return fresh.push(frame, below);
  });
  state = fresh.intern_state(std::move(stacks));
  *this = std::move(fresh);
  return state;
}

Automaton::Stack Automaton::push(const Frame& top, Stack below) {
  return stacks_.push(top, below, [&] { return own_distance(top); });
}

int Automaton::own_distance(const Frame& frame) {
  const Rule& rule = (*rules_)[frame.rule];
  if (const auto* members = boxed<Members>(rule)) {
    const Members::Position at = position_of(frame);
    return frame.between ? members->distance_after_member(at) : members->distance_before_member(at);
  }
  if (const auto* list = boxed<Distinct>(rule)) {
    if (frame.between) return list->distance(frame.count, list->value_tokens);
    // This frame reads at least one more symbol, even if the value could end here. So its distance is at least 1.
    return list->distance(frame.count, std::max(reader_of(frame.rule).distance(frame.place), 1));
  }
  return rules_->distance(frame.rule, frame.place);
}

Token Automaton::first_token(Stack stack) {
  const Frame frame = stacks_.top(stack);
  if (is_deferred(frame)) return way_out(expansion_of(stack));
  const Rule& rule = (*rules_)[frame.rule];
  if (const auto* literal = std::get_if<Literal>(&rule)) return literal->spelling[frame.place].token;
  if (const auto* trie = std::get_if<Trie>(&rule)) return trie->nodes[frame.place].way_out;
  if (const auto* range = std::get_if<Range>(&rule)) {
    return rules_->lexicon().token(std::string(1, static_cast<char>(range->first)));
  }
  return reader_of(frame.rule).way_out(frame.place);
}

DistinctReader& Automaton::reader_of(RuleId list) {
  return *memoize(readers_, list,
                  [&] { return std::make_unique<DistinctReader>(*rules_, *boxed<Distinct>((*rules_)[list])); });
}

Members::Position Automaton::position_of(const Frame& frame) const {
  return {frame.place, frame.count, links_[frame.links]};
}

int Automaton::intern_links(const Members::Links& links) {
  const auto [entry, is_new] = link_ids_.try_emplace(links, static_cast<int>(links_.size()));
  if (is_new) links_.push_back(links);
  return entry->second;
}

void Automaton::add(const Frame& top, Stack below) {
  const Rule& rule = (*rules_)[top.rule];
  const bool reads =
      holds_alternative<Range>(rule) || holds_alternative<Literal>(rule) || holds_alternative<Trie>(rule);
  if (top.rule == kEmpty) {
    add_stack(below);
  } else if (reads || is_deferred(top)) {
    to_read_.push_back({top, below});
  } else {
    to_expand_.push_back({top, below});
    std::ranges::push_heap(to_expand_, {}, &Item::top);
  }
}

// The white space before a key or a value has up to `kMaxWhiteSpace` states. Deferring keeps each of them from holding
// its own copy of a large expansion.
bool Automaton::is_deferred(const Frame& top) const {
  const Rule& rule = (*rules_)[top.rule];
  if (const auto* choice = std::get_if<Choice>(&rule)) {
    return choice->options.size() > kMaxEagerFanOut && rules_->distance(top.rule) > 0;
  }
  const auto* members = boxed<Members>(rule);
  return members != nullptr && !top.between && members->optional_members() > kMaxEagerFanOut;
}

Automaton::State Automaton::expansion_of(Stack stack) {
  return memoize(expansions_, stack, [&] {
    const Frame top = stacks_.top(stack);
    expand(top, stacks_.below(stack));
    return closure();
  });
}

void Automaton::add_stack(Stack stack) {
  stacks_.for_each_branch(stack, [&](Stack branch) {
    if (branch == Stacks::kBottom) {
      reaches_bottom_ = true;
    } else if (stacks_.mark(branch)) {
      add(stacks_.top(branch), stacks_.below(branch));
    }
  });
}

void Automaton::expand(const Frame& top, Stack below) {
  const Rule& rule = (*rules_)[top.rule];
  if (const auto* pair = std::get_if<Pair>(&rule)) {
    add({pair->head}, push({pair->tail}, below));
  } else if (const auto* choice = std::get_if<Choice>(&rule)) {
    for (const RuleId option : choice->options) add({option}, below);
  } else if (const auto* repeat = std::get_if<Repeat>(&rule)) {
    const auto [least, most] = repeat->count;
    if (top.place >= least) add_stack(below);
    // Without a maximum, counts above the minimum need no states of their own.
    const bool saturates = most == kUnbounded && top.place == least;
    const int done = saturates ? least : top.place + 1;
    if (done <= most) add({repeat->body}, push({top.rule, done}, below));
  } else if (const auto* dfa = std::get_if<DfaRule>(&rule)) {
    expand_dfa(*dfa, top, below);
  } else if (const auto* members = boxed<Members>(rule)) {
    expand_members(*members, top, below);
  } else {
    expand_distinct(*boxed<Distinct>(rule), top, below);
  }
}

void Automaton::expand_dfa(const DfaRule& dfa, const Frame& top, Stack below) {
  if (dfa.states[top.place].moves_left == 0) add_stack(below);
  const int moves = dfa.most_moves == kUnbounded ? 0 : top.count + 1;
  for (const auto& [character, target] : dfa.states[top.place].moves) {
    if (dfa.states[target].moves_left > dfa.most_moves - moves) continue;
    add({character}, push({top.rule, target, moves}, below));
  }
}

void Automaton::expand_members(const Members& members, const Frame& top, Stack below) {
  const auto add_before = [&](RuleId rule, const Frame& rest) {
    const Stack after = push(rest, below);
    if (stacks_.distance(after) != kNoWay) add({rule}, after);
  };
  if (top.between) {
    if (own_distance(top) == 0) add_stack(below);
    add_before(members.separator(), {top.rule, top.place, top.count, top.links});
    return;
  }
  members.for_each_next(position_of(top), [&](RuleId member, const Members::Position& after) {
    if (const auto* others = boxed<Distinct>((*rules_)[member])) {
      // Undeclared keys that must differ are a list of their own, which takes over the count and ends the object.
      if (others->can_start_at(top.count)) add({.rule = member, .count = top.count}, below);
      return;
    }
    const int links = members.has_links() ? intern_links(after.links) : 0;
    add_before(member, {top.rule, after.next, after.count, links, true});
  });
}

// A value is recorded as used only once a separator has followed it, because a number may end at any digit. Until then,
// the distance assumes that an unused value is left. If none is, the list is long enough to end, and ending is the
// shorter way.
void Automaton::expand_distinct(const Distinct& list, const Frame& top, Stack below) {
  DistinctReader& reader = reader_of(top.rule);
  if (top.between) {
    const DistinctReader::Place next = reader.after_value(top.place);
    if (next != DistinctReader::kDead) add({list.space}, push({top.rule, next, top.count}, below));
    return;
  }
  to_read_.push_back({top, below});
  if (!reader.accepts(top.place)) return;
  const RuleId tail = reader.tail(top.place);
  const int count = top.count + 1;
  if (count >= list.count.least) add({tail}, below);
  if (count < list.count.most) {
    const Stack rest = push({.rule = top.rule, .place = top.place, .count = count, .between = true}, below);
    add({tail}, push({list.separator}, rest));
  }
}

// A rule is made of earlier rules. So expanding the latest rule first lets all items with the same top frame meet, and
// they are expanded as one.
Automaton::State Automaton::closure() {
  std::vector<Stack> belows;
  while (!to_expand_.empty()) {
    const Frame top = to_expand_.front().top;
    belows.clear();
    while (!to_expand_.empty() && to_expand_.front().top == top) {
      belows.push_back(to_expand_.front().below);
      std::ranges::pop_heap(to_expand_, {}, &Item::top);
      to_expand_.pop_back();
    }
    expand(top, stacks_.join(belows));
  }

  std::vector<Stack> stacks;
  stacks.reserve(to_read_.size() + 1);
  if (std::exchange(reaches_bottom_, false)) stacks.push_back(Stacks::kBottom);
  std::ranges::sort(to_read_, {}, &Item::top);
  while (!to_read_.empty()) {
    const Frame top = to_read_.back().top;
    belows.clear();
    while (!to_read_.empty() && to_read_.back().top == top) {
      belows.push_back(to_read_.back().below);
      to_read_.pop_back();
    }
    stacks.push_back(push(top, stacks_.join(belows)));
  }
  stacks_.clear_marks();
  return stacks.empty() ? kDead : intern_state(std::move(stacks));
}

Automaton::State Automaton::intern_state(std::vector<Stack> stacks) {
  const auto [entry, is_new] = state_ids_.try_emplace(std::move(stacks), static_cast<State>(states_.size()));
  if (!is_new) return entry->second;

  const State state = entry->second;
  const std::span<const Stack> own = entry->first;
  Summary& summary = states_.emplace_back(own, &moves_.front());
  size_ += kStateOverhead * sizeof(Summary) + own.size_bytes();

  // Inside a value that must differ from others, each text is a state of its own. Few are met twice, so those states
  // get no transition table.
  const auto remembers_text = [&](Stack stack) {
    return boxed<Distinct>((*rules_)[stacks_.top(stack).rule]) != nullptr;
  };
  if (std::ranges::none_of(own, remembers_text)) {
    summary.moves = &moves_.emplace_back(moves_.front());
    size_ += sizeof(Moves);
  }
  if (own.empty()) return state;

  // The stacks are sorted with the earliest rule last, and that rule should win a tie.
  const Stack nearest =
      std::ranges::min(std::views::reverse(own), {}, [&](Stack each) { return stacks_.distance(each); });
  summary.distance = stacks_.distance(nearest);
  if (nearest != Stacks::kBottom) {
    const Token token = first_token(nearest);  // this may add states
    states_[state].way_out = token;
  }
  return state;
}

Automaton::State Automaton::find_move(State state, std::string_view& symbols) {
  const Summary from = states_[state];
  const bool keeps_moves = from.moves != &moves_.front();
  size_ += from.stacks.size_bytes();
  if (!keeps_moves && from.stacks.size() == 1) {
    read_distinct(from.stacks.front(), symbols);
    return closure();
  }

  const std::string_view text = symbols.substr(0, 1);
  const auto symbol = static_cast<Symbol>(text.front());
  symbols.remove_prefix(1);

  // `alike` narrows to the symbols that lead to the same state, so that one closure fills many entries of the table.
  const bool has_deferred = read_deferred(from.stacks, text);
  Range alike = has_deferred ? Range{symbol, symbol} : kAllSymbols;
  for (const Stack stack : from.stacks) {
    if (stack == Stacks::kBottom || is_deferred(stacks_.top(stack))) continue;
    const Range same = read(stack, symbol);
    alike = {std::max(alike.first, same.first), std::min(alike.last, same.last)};
  }
  const State target = closure();
  if (keeps_moves) std::fill(from.moves->begin() + alike.first, from.moves->begin() + alike.last + 1, target);
  return target;
}

// Moving a deferred stack builds states of its own, so all of them move before any item of this state is added.
bool Automaton::read_deferred(std::span<const Stack> stacks, std::string_view symbol) {
  std::vector<State> moved;
  for (const Stack stack : stacks) {
    if (is_deferred(stacks_.top(stack))) moved.push_back(next(expansion_of(stack), symbol));
  }
  for (const State part : moved) {
    for (const Stack stack : states_[part].stacks) add_stack(stack);
  }
  return !moved.empty();
}

Range Automaton::read(Stack stack, Symbol symbol) {
  const Frame top = stacks_.top(stack);
  const Stack below = stacks_.below(stack);
  const Rule& rule = (*rules_)[top.rule];
  if (const auto* range = std::get_if<Range>(&rule)) {
    if (symbol >= range->first && symbol <= range->last) add_stack(below);
    return class_around(symbol, *range);
  }
  if (const auto* literal = std::get_if<Literal>(&rule)) {
    const auto letter = static_cast<Symbol>(literal->symbols[top.place]);
    const bool has_more = top.place + 1 < std::ssize(literal->symbols);
    if (symbol == letter) add(has_more ? Frame{top.rule, top.place + 1} : Frame{kEmpty}, below);
    return class_around(symbol, {letter, letter});
  }
  if (const auto* trie = std::get_if<Trie>(&rule)) {
    const auto edges = std::ranges::equal_range(trie->nodes[top.place].edges, symbol, {}, &Trie::Edge::symbol);
    for (const Trie::Edge& edge : edges) {
      const Stack after = edge.rest == kEmpty ? below : push({edge.rest}, below);
      add({edge.rule, edge.place}, after);
    }
  } else {
    const auto byte = static_cast<char>(symbol);
    std::string_view text(&byte, 1);
    read_distinct(stack, text);
  }
  return {symbol, symbol};
}

/// No other frame changes until the value is complete, so this reads that far without making a state for each byte.
void Automaton::read_distinct(Stack stack, std::string_view& symbols) {
  Frame top = stacks_.top(stack);
  DistinctReader& reader = reader_of(top.rule);
  do {
    top.place = reader.next(top.place, static_cast<Symbol>(symbols.front()));
    symbols.remove_prefix(1);
    if (top.place == DistinctReader::kDead) return;
  } while (!symbols.empty() && !reader.accepts(top.place));
  add(top, stacks_.below(stack));
}

}  // namespace fresco::grammar
