// Regular languages over Unicode's characters. Patterns, formats and numeric bounds all become these, so that they can
// be combined before anything is known of how a character is spelled.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "grammar/effort.h"

namespace fresco::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;
inline constexpr int kUnbounded = std::numeric_limits<int>::max();

struct CharRange {
  char32_t first;
  char32_t last;

  auto operator<=>(const CharRange&) const = default;
};

/// In order, and apart.
using CharSet = std::vector<CharRange>;

/// Makes a set of any ranges.
CharSet merged(std::vector<CharRange> ranges);
CharSet complement(const CharSet& set);
bool contains(const CharSet& set, char32_t character);

/// How often something may come.
struct Count {
  int least = 0;
  int most = kUnbounded;

  [[nodiscard]] Count within(const Count& other) const {
    return {std::max(least, other.least), std::min(most, other.most)};
  }

  auto operator<=>(const Count&) const = default;
};

/// It starts in state 0, and can accept from every state. So the empty language has no state.
struct Dfa {
  static constexpr int kDead = -1;

  struct Edge {
    CharRange characters;
    int target;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;  ///< In order. None holds a surrogate.
  };

  [[nodiscard]] int start() const { return states.empty() ? kDead : 0; }
  [[nodiscard]] int next(int state, char32_t character) const;
  [[nodiscard]] bool accepts(int state) const { return state != kDead && states[state].accepts; }
  [[nodiscard]] bool matches(std::u32string_view text) const;
  /// Adds the characters at which `next` may change.
  void add_cuts(int state, std::vector<char32_t>& cuts) const;

  std::vector<State> states;
};

Dfa of_length(const Count& length, Effort& effort);
Dfa one_of(std::vector<std::u32string> texts, Effort& effort);
Dfa both(const Dfa& a, const Dfa& b, Effort& effort);
Dfa either(const Dfa& a, const Dfa& b, Effort& effort);
Dfa without(const Dfa& a, const Dfa& b, Effort& effort);

/// Texts that the same patterns match.
struct TextClass {
  std::vector<int> patterns;  ///< Their indices, in order.
  Dfa texts;
};

/// Divides `texts` by which of the patterns match them. No class is empty.
std::vector<TextClass> classify(const Dfa& texts, const std::vector<const Dfa*>& patterns, Effort& effort);

/// The ranges between `cuts`, over all characters.
CharSet cut_alphabet(std::vector<char32_t> cuts);
/// Drops the states that cannot accept.
Dfa trimmed(Dfa dfa);

/// Builds the automaton whose states are the keys that `walker` reaches from `start`. It has `accepts(key)`,
/// `next(key, character)`, which may give nothing, and `add_cuts(key, cuts)`. `accepts` is called once for each state,
/// in their order. The result may have states that cannot accept.
template <class Key, class Walker>
Dfa explore_all(const Key& start, Walker&& walker, Effort& effort) {
  constexpr std::size_t kStepsPerState = 8;
  std::map<Key, int> ids{{start, 0}};
  std::vector<const Key*> keys{&ids.begin()->first};
  Dfa dfa;
  while (dfa.states.size() < keys.size()) {
    const Key& key = *keys[dfa.states.size()];
    std::vector<char32_t> cuts;
    walker.add_cuts(key, cuts);
    effort.spend(kStepsPerState + cuts.size());
    Dfa::State& state = dfa.states.emplace_back(Dfa::State{walker.accepts(key)});
    for (const CharRange& range : cut_alphabet(std::move(cuts))) {
      std::optional<Key> next = walker.next(key, range.first);
      if (!next) continue;
      const auto [entry, is_new] = ids.try_emplace(std::move(*next), static_cast<int>(keys.size()));
      if (is_new) keys.push_back(&entry->first);
      if (!state.edges.empty() && state.edges.back().target == entry->second &&
          state.edges.back().characters.last + 1 == range.first) {
        state.edges.back().characters.last = range.last;
      } else {
        state.edges.push_back({range, entry->second});
      }
    }
  }
  return dfa;
}

template <class Key, class Walker>
Dfa explore(const Key& start, Walker&& walker, Effort& effort) {
  return trimmed(explore_all(start, std::forward<Walker>(walker), effort));
}

}  // namespace fresco::grammar
