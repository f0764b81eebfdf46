#include "grammar/distinct_reader.h"

#include <algorithm>
#include <ranges>

#include "grammar/memoize.h"

namespace fresco::grammar {
namespace {

/// Measuring a supply costs one step of effort for this many bytes that it allocates.
constexpr std::size_t kBytesPerStep = 16;

std::string_view as_text(const Symbol& symbol) { return {reinterpret_cast<const char*>(&symbol), 1}; }

}  // namespace

DistinctReader::DistinctReader(const Rules& rules, const Distinct& list)
    : rules_(&rules), list_(list), values_(rules, list.any_value) {
  if (list.kinds.size() == 1) return;
  for (const Distinct::Kind& kind : list.kinds) kinds_.emplace_back(rules, kind.value);
}

template <class Make>
DistinctReader::Place DistinctReader::follow(Place place, int step, Make make_entry) {
  Place target = places_[place].first_child;
  while (target != kDead && places_[target].step != step) target = places_[target].next_sibling;
  if (target == kDead) {
    target = static_cast<Place>(places_.size());
    Entry entry = make_entry();
    entry.next_sibling = std::exchange(places_[place].first_child, target);
    places_.push_back(entry);
  }
  return distance(target) == kNoWay ? kDead : target;
}

DistinctReader::Place DistinctReader::next(Place place, Symbol symbol) {
  const Entry from = places_[place];
  const Automaton::State state = values_.next(from.state, as_text(symbol));
  if (state == Automaton::kDead) return kDead;
  return follow(place, symbol, [&] { return Entry{place, symbol, state, from.root, child(from.node, symbol)}; });
}

DistinctReader::Place DistinctReader::after_value(Place place) {
  return follow(place, kBoundary, [&] {
    const auto first_own = static_cast<NodeId>(nodes_.size());
    NodeId root = places_[place].root;
    for (const std::string& spelling : list_.spellings(text_of(place))) {
      if (values_.accepts(values_.next(Automaton::kStart, spelling))) root = insert(root, spelling, first_own);
    }
    return Entry{place, kBoundary, Automaton::kStart, root, root};
  });
}

int DistinctReader::distance(Place place) const {
  const Entry& entry = places_[place];
  return entry.node == kOffTrie ? values_.distance(entry.state) : nodes_[entry.node].distance;
}

Token DistinctReader::way_out(Place place) const {
  const Entry& entry = places_[place];
  if (entry.node == kOffTrie) return values_.way_out(entry.state);
  return rules_->lexicon().token(as_text(nodes_[entry.node].way_out));
}

RuleId DistinctReader::tail(Place place) {
  if (kinds_.empty()) return list_.kinds.front().tail;
  const std::string text = text_of(place);
  const auto accepts_text = [&](Automaton& kind) { return kind.accepts(kind.next(Automaton::kStart, text)); };
  const auto kind = std::ranges::find_if(kinds_, accepts_text) - kinds_.begin();
  return list_.kinds[kind].tail;
}

DistinctReader::Place DistinctReader::adopt(const DistinctReader& other, Place place) {
  std::vector<int> steps;
  for (; place != kStart; place = other.places_[place].parent) steps.push_back(other.places_[place].step);
  for (const int step : std::views::reverse(steps)) {
    place = step == kBoundary ? after_value(place) : next(place, static_cast<Symbol>(step));
  }
  return place;
}

std::size_t DistinctReader::size() const {
  std::size_t bytes = values_.size() + trie_bytes_ + std::span(places_).size_bytes();
  for (const Automaton& kind : kinds_) bytes += kind.size();
  return bytes;
}

// It follows the way out again and again, which yields a new value each time. Any list that has used fewer values than
// that leaves one of them unused, so a way out can follow that value byte by byte until it leaves the trie.
// `Supply::tokens` is the most that this can cost, wherever it leaves.
DistinctReader::Supply DistinctReader::measure_supply(int wanted, Effort& effort) {
  Supply supply;
  std::size_t paid_bytes = 0;
  for (Place place = kStart; place != kDead && supply.values < wanted; place = after_value(place)) {
    supply.values += 1;
    supply.tokens = std::max(supply.tokens, distance(place));
    for (int bytes = 0; !accepts(place);) {
      for (const char symbol : rules_->lexicon().symbols(way_out(place))) {
        place = next(place, static_cast<Symbol>(symbol));
        bytes += 1;
        supply.tokens = std::max(supply.tokens, bytes + values_.distance(places_[place].state));
      }
      const std::size_t gathered = size();
      effort.spend((gathered - paid_bytes) / kBytesPerStep);
      paid_bytes = gathered;
    }
  }
  return supply;
}

std::string DistinctReader::text_of(Place place) const {
  std::string text;
  for (; places_[place].step != kBoundary; place = places_[place].parent) {
    text += static_cast<char>(places_[place].step);
  }
  std::ranges::reverse(text);
  return text;
}

DistinctReader::NodeId DistinctReader::child(NodeId node, Symbol symbol) const {
  if (node == kOffTrie) return kOffTrie;
  const auto& children = nodes_[node].children;
  const auto found = std::ranges::lower_bound(children, std::pair(symbol, kOffTrie));
  return found != children.end() && found->first == symbol ? found->second : kOffTrie;
}

DistinctReader::NodeId DistinctReader::insert(NodeId root, std::string_view spelling, NodeId first_own) {
  const auto own_copy = [&](NodeId node) {
    if (node >= first_own) return node;
    nodes_.push_back(node == kOffTrie ? Node{} : nodes_[node]);
    trie_bytes_ += 2 * sizeof(Node) + std::span(nodes_.back().children).size_bytes();
    return static_cast<NodeId>(nodes_.size()) - 1;
  };

  std::vector<std::pair<NodeId, Automaton::State>> path{{own_copy(root), Automaton::kStart}};
  for (const char byte : spelling) {
    const auto symbol = static_cast<Symbol>(byte);
    const auto [parent, state] = path.back();
    const NodeId old = child(parent, symbol);
    const NodeId node = own_copy(old);
    auto& children = nodes_[parent].children;
    const auto slot = std::ranges::lower_bound(children, std::pair(symbol, kOffTrie));
    if (old == kOffTrie) {
      children.emplace(slot, symbol, node);
    } else {
      slot->second = node;
    }
    path.emplace_back(node, values_.next(state, as_text(symbol)));
  }

  nodes_[path.back().first].is_used = true;
  for (const auto& [node, state] : std::views::reverse(path)) find_way_out(node, state);
  return path.front().first;
}

void DistinctReader::find_way_out(NodeId id, Automaton::State state) {
  Node& node = nodes_[id];
  const bool is_new_value = values_.accepts(state) && !node.is_used;
  node.distance = is_new_value ? 0 : kNoWay;
  for (const Move& move : nearest_moves_first(state)) {
    if (move.distance + 1 >= node.distance) return;
    const NodeId next = child(id, move.symbol);
    const int rest = next == kOffTrie ? move.distance : nodes_[next].distance;
    if (rest >= node.distance - 1) continue;
    node.distance = rest + 1;
    node.way_out = move.symbol;
  }
}

const std::vector<DistinctReader::Move>& DistinctReader::nearest_moves_first(Automaton::State state) {
  return memoize(moves_, state, [&] {
    std::vector<Move> moves;
    for (int value = 0; value < kBoundary; ++value) {
      const auto symbol = static_cast<Symbol>(value);
      const Automaton::State target = values_.next(state, as_text(symbol));
      if (target != Automaton::kDead) moves.push_back({values_.distance(target), symbol});
    }
    std::ranges::sort(moves);
    trie_bytes_ += std::span(moves).size_bytes();
    return moves;
  });
}

}  // namespace fresco::grammar
