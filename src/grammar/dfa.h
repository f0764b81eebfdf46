// Deterministic finite automata (DFAs) over Unicode code points. Patterns, formats and numeric bounds all become DFAs,
// so that they can be combined before it is decided how a character is encoded or escaped.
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

/// The ranges are sorted, and neither overlap nor touch.
using CharSet = std::vector<CharRange>;

/// Makes a set from ranges that may be unsorted or may overlap.
CharSet merged(std::vector<CharRange> ranges);
CharSet complement(const CharSet& set);
bool contains(const CharSet& set, char32_t character);

/// Inclusive bounds on a length or a number of repeats. No count fits if `least` is above `most`.
struct Count {
  int least = 0;
  int most = kUnbounded;

  [[nodiscard]] Count within(const Count& other) const {
    return {std::max(least, other.least), std::min(most, other.most)};
  }

  auto operator<=>(const Count&) const = default;
};

/// The start is state 0, and an accepting state can be reached from every state. So the DFA of the empty language has
/// no states.
struct Dfa {
  static constexpr int kDead = -1;

  struct Edge {
    CharRange characters;
    int target;
  };
  struct State {
    /// Appends an edge, or widens the last one if it is adjacent and has the same target.
    void add_edge(const CharRange& characters, int target);

    bool accepts = false;
    std::vector<Edge> edges;  ///< Sorted by character. No edge holds a surrogate.
  };

  [[nodiscard]] int start() const { return states.empty() ? kDead : 0; }
  [[nodiscard]] int next(int state, char32_t character) const;
  [[nodiscard]] bool accepts(int state) const { return state != kDead && states[state].accepts; }
  [[nodiscard]] bool matches(std::u32string_view text) const;
  /// Adds the state's cuts: the characters at which the result of `next` may change.
  void add_cuts(int state, std::vector<char32_t>& cuts) const;

  std::vector<State> states;
};

/// All texts whose number of characters is within `length`.
Dfa of_length(const Count& length, Effort& effort);
/// Exactly these texts.
Dfa one_of(std::vector<std::u32string> texts, Effort& effort);

Dfa intersect(const Dfa& a, const Dfa& b, Effort& effort);
Dfa unite(const Dfa& a, const Dfa& b, Effort& effort);
Dfa subtract(const Dfa& a, const Dfa& b, Effort& effort);

/// A class of texts that all match the same patterns.
struct TextClass {
  std::vector<int> patterns;  ///< The sorted indices of those patterns.
  Dfa texts;
};

/// Divides `texts` by which of the patterns match them. No class is empty.
std::vector<TextClass> classify(const Dfa& texts, const std::vector<const Dfa*>& patterns, Effort& effort);

/// Divides the alphabet into ranges, one starting at each cut. Surrogates are left out.
CharSet cut_alphabet(std::vector<char32_t> cuts);
/// Drops the states from which no accepting state can be reached.
Dfa trimmed(Dfa dfa);

/// Builds a DFA with one state for each key that `walker` reaches from `start`. The result is not trimmed.
///
/// A walker has three methods. `accepts(key)` is called once for each state, in the order of the states. `next(key,
/// character)` gives the next key, or nothing for a dead end. `add_cuts(key, cuts)` is as in `Dfa`.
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
      state.add_edge(range, entry->second);
    }
  }
  return dfa;
}

/// The same, trimmed.
template <class Key, class Walker>
Dfa explore(const Key& start, Walker&& walker, Effort& effort) {
  return trimmed(explore_all(start, std::forward<Walker>(walker), effort));
}

}  // namespace fresco::grammar
