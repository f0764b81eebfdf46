#include "grammar/dfa.h"

#include <algorithm>
#include <span>
#include <utility>

#include "grammar/step_costs.h"

namespace fresco::grammar {
namespace {

constexpr char32_t kFirstSurrogate = 0xD800;
constexpr char32_t kPastSurrogates = 0xE000;

/// The product construction, which walks two DFAs at once. `keeps` says whether the result accepts, given whether each
/// of the two does.
struct PairWalker {
  using Key = std::pair<int, int>;

  [[nodiscard]] bool accepts(const Key& key) const { return keeps(a.accepts(key.first), b.accepts(key.second)); }

  [[nodiscard]] std::optional<Key> next(const Key& key, char32_t character) const {
    const Key to{a.next(key.first, character), b.next(key.second, character)};
    const bool in_a = to.first != Dfa::kDead;
    const bool in_b = to.second != Dfa::kDead;
    // A difference can accept later even while `b` is alive, so that case is tried too.
    const bool may_accept = keeps(in_a, in_b) || keeps(in_a, false);
    return may_accept ? std::optional(to) : std::nullopt;
  }

  void add_cuts(const Key& key, std::vector<char32_t>& cuts) const {
    a.add_cuts(key.first, cuts);
    b.add_cuts(key.second, cuts);
  }

  Dfa build(Effort& effort) const { return explore(Key{a.start(), b.start()}, *this, effort); }

  const Dfa& a;
  const Dfa& b;
  bool (*keeps)(bool, bool);
};

/// Walks the texts of a given length. The key is the number of characters so far.
struct Counter {
  [[nodiscard]] bool accepts(int count) const { return count >= length.least; }

  [[nodiscard]] std::optional<int> next(int count, char32_t /*character*/) const {
    if (length.most == kUnbounded) return std::min(count + 1, length.least);
    return count < length.most ? std::optional(count + 1) : std::nullopt;
  }

  void add_cuts(int /*count*/, std::vector<char32_t>& /*cuts*/) const {}

  Count length;
};

/// Walks a sorted list of texts as a trie.
struct Trie {
  /// The texts from `first` to before `end` share their first `depth` characters.
  struct Key {
    std::size_t first;
    std::size_t end;
    std::size_t depth;

    auto operator<=>(const Key&) const = default;
  };

  [[nodiscard]] bool accepts(const Key& key) const { return texts[key.first].size() == key.depth; }

  [[nodiscard]] std::optional<Key> next(const Key& key, char32_t character) const {
    const auto found = std::ranges::equal_range(
        texts.subspan(key.first, key.end - key.first), std::u32string_view(&character, 1), {},
        [&](const std::u32string& text) { return std::u32string_view(text).substr(key.depth, 1); });
    if (found.empty()) return {};
    const auto first = static_cast<std::size_t>(found.begin() - texts.begin());
    return Key{first, first + found.size(), key.depth + 1};
  }

  void add_cuts(const Key& key, std::vector<char32_t>& cuts) const {
    for (const std::u32string& text : texts.subspan(key.first, key.end - key.first)) {
      if (text.size() > key.depth) cuts.insert(cuts.end(), {text[key.depth], text[key.depth] + 1});
    }
  }

  std::span<const std::u32string> texts;  // sorted
};

/// Walks a language and some patterns at once. At each accepting state, it records which patterns match.
struct Classifier {
  struct Key {
    int state;
    std::vector<std::pair<int, int>> patterns;  // the patterns that can still match, each with its state

    auto operator<=>(const Key&) const = default;
  };

  bool accepts(const Key& key) {
    const int id = states_seen++;
    if (!texts.accepts(key.state)) return false;
    std::vector<int> matching;
    for (const auto& [pattern, state] : key.patterns) {
      if (patterns[pattern]->accepts(state)) matching.push_back(pattern);
    }
    ends[matching].push_back(id);
    return true;
  }

  [[nodiscard]] std::optional<Key> next(const Key& key, char32_t character) const {
    Key to{texts.next(key.state, character)};
    if (to.state == Dfa::kDead) return {};
    effort.spend(key.patterns.size() / kTransitionsPerStep);
    for (const auto& [pattern, state] : key.patterns) {
      const int target = patterns[pattern]->next(state, character);
      if (target != Dfa::kDead) to.patterns.emplace_back(pattern, target);
    }
    return to;
  }

  void add_cuts(const Key& key, std::vector<char32_t>& cuts) const {
    texts.add_cuts(key.state, cuts);
    for (const auto& [pattern, state] : key.patterns) patterns[pattern]->add_cuts(state, cuts);
  }

  const Dfa& texts;
  const std::vector<const Dfa*>& patterns;
  Effort& effort;
  int states_seen = 0;
  std::map<std::vector<int>, std::vector<int>> ends;  // the accepting states, by the patterns that match there
};

/// For each state, the states that have an edge to it.
using Sources = std::vector<std::vector<int>>;

Sources sources_in(const Dfa& dfa) {
  Sources sources(dfa.states.size());
  for (int state = 0; state < std::ssize(dfa.states); ++state) {
    for (const Dfa::Edge& edge : dfa.states[state].edges) sources[edge.target].push_back(state);
  }
  return sources;
}

/// For each state, whether an accepting state can be reached from it.
std::vector<bool> live_states(const Dfa& dfa) {
  const Sources sources = sources_in(dfa);
  std::vector<int> pending;
  for (int state = 0; state < std::ssize(dfa.states); ++state) {
    if (dfa.states[state].accepts) pending.push_back(state);
  }
  std::vector<bool> is_live(dfa.states.size());
  while (!pending.empty()) {
    const int state = pending.back();
    pending.pop_back();
    if (is_live[state]) continue;
    is_live[state] = true;
    std::ranges::copy(sources[state], std::back_inserter(pending));
  }
  return is_live;
}

/// The DFA of the texts that end in one of the states `ends`. Its cost depends only on the states that lead there.
Dfa texts_ending_in(const std::vector<int>& ends, const Dfa& dfa, const Sources& sources, Effort& effort) {
  std::map<int, int> ids;  // from a state of `dfa` to its number in the result
  for (std::vector<int> pending = ends; !pending.empty();) {
    const int state = pending.back();
    pending.pop_back();
    if (ids.try_emplace(state).second) std::ranges::copy(sources[state], std::back_inserter(pending));
  }
  Dfa part;
  for (auto& [state, id] : ids) {
    effort.spend(1 + dfa.states[state].edges.size());
    id = static_cast<int>(part.states.size());
    part.states.emplace_back();
  }
  for (const int state : ends) part.states[ids.at(state)].accepts = true;
  for (const auto& [state, id] : ids) {
    for (const Dfa::Edge& edge : dfa.states[state].edges) {
      const auto target = ids.find(edge.target);
      if (target != ids.end()) part.states[id].edges.push_back({edge.characters, target->second});
    }
  }
  return part;
}

}  // namespace

CharSet merged(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges);
  CharSet set;
  for (const CharRange& range : ranges) {
    if (set.empty() || range.first > set.back().last + 1) set.push_back(range);
    set.back().last = std::max(set.back().last, range.last);
  }
  return set;
}

CharSet complement(const CharSet& set) {
  CharSet others;
  char32_t first = 0;
  for (const CharRange& range : set) {
    if (range.first > first) others.push_back({first, range.first - 1});
    first = range.last + 1;
  }
  if (first <= kLastCharacter) others.push_back({first, kLastCharacter});
  return others;
}

bool contains(const CharSet& set, char32_t character) {
  const auto range = std::ranges::lower_bound(set, character, {}, &CharRange::last);
  return range != set.end() && range->first <= character;
}

void Dfa::State::add_edge(const CharRange& characters, int target) {
  const bool continues_last = !edges.empty() && edges.back().characters.last + 1 == characters.first;
  if (continues_last && edges.back().target == target) {
    edges.back().characters.last = characters.last;
  } else {
    edges.push_back({characters, target});
  }
}

int Dfa::next(int state, char32_t character) const {
  if (state == kDead) return kDead;
  const std::vector<Edge>& edges = states[state].edges;
  const auto edge =
      std::ranges::lower_bound(edges, character, {}, [](const Edge& each) { return each.characters.last; });
  return edge != edges.end() && edge->characters.first <= character ? edge->target : kDead;
}

bool Dfa::matches(std::u32string_view text) const {
  int state = start();
  for (const char32_t character : text) state = next(state, character);
  return accepts(state);
}

void Dfa::add_cuts(int state, std::vector<char32_t>& cuts) const {
  if (state == kDead) return;
  for (const Edge& edge : states[state].edges) {
    cuts.insert(cuts.end(), {edge.characters.first, edge.characters.last + 1});
  }
}

Dfa of_length(const Count& length, Effort& effort) { return explore(0, Counter{length}, effort); }

Dfa one_of(std::vector<std::u32string> texts, Effort& effort) {
  std::ranges::sort(texts);
  return texts.empty() ? Dfa{} : explore(Trie::Key{0, texts.size(), 0}, Trie{texts}, effort);
}

Dfa intersect(const Dfa& a, const Dfa& b, Effort& effort) {
  return PairWalker{a, b, [](bool in_a, bool in_b) { return in_a && in_b; }}.build(effort);
}

Dfa unite(const Dfa& a, const Dfa& b, Effort& effort) {
  return PairWalker{a, b, [](bool in_a, bool in_b) { return in_a || in_b; }}.build(effort);
}

Dfa subtract(const Dfa& a, const Dfa& b, Effort& effort) {
  return PairWalker{a, b, [](bool in_a, bool in_b) { return in_a && !in_b; }}.build(effort);
}

std::vector<TextClass> classify(const Dfa& texts, const std::vector<const Dfa*>& patterns, Effort& effort) {
  if (texts.start() == Dfa::kDead) return {};
  if (patterns.empty()) return {{{}, texts}};
  Classifier::Key start{texts.start()};
  for (int pattern = 0; pattern < std::ssize(patterns); ++pattern) {
    start.patterns.emplace_back(pattern, patterns[pattern]->start());
  }
  Classifier classifier{texts, patterns, effort};
  const Dfa all = explore_all(start, classifier, effort);
  const Sources sources = sources_in(all);
  std::vector<TextClass> classes;
  classes.reserve(classifier.ends.size());
  for (const auto& [matching, ends] : classifier.ends) {
    classes.push_back({matching, texts_ending_in(ends, all, sources, effort)});
  }
  return classes;
}

CharSet cut_alphabet(std::vector<char32_t> cuts) {
  cuts.insert(cuts.end(), {0, kFirstSurrogate, kPastSurrogates, kLastCharacter + 1});
  std::ranges::sort(cuts);
  CharSet ranges;
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
    const bool is_surrogate = cuts[i] >= kFirstSurrogate && cuts[i] < kPastSurrogates;
    if (cuts[i] < cuts[i + 1] && !is_surrogate) ranges.push_back({cuts[i], cuts[i + 1] - 1});
  }
  return ranges;
}

Dfa trimmed(Dfa dfa) {
  const std::vector<bool> is_live = live_states(dfa);
  std::vector<int> ids(dfa.states.size(), Dfa::kDead);
  Dfa kept;
  for (int state = 0; state < std::ssize(dfa.states); ++state) {
    if (!is_live[state]) continue;
    ids[state] = static_cast<int>(kept.states.size());
    kept.states.push_back(std::move(dfa.states[state]));
  }
  for (Dfa::State& state : kept.states) {
    for (Dfa::Edge& edge : state.edges) edge.target = ids[edge.target];
    std::erase_if(state.edges, [](const Dfa::Edge& edge) { return edge.target == Dfa::kDead; });
  }
  return kept;
}

}  // namespace fresco::grammar
