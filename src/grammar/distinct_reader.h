#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "grammar/automaton.h"

namespace fresco::grammar {

/// Reads the values of a `Distinct` list, and refuses each byte after which only a repeated value could follow.
///
/// No context-free grammar can say that values differ, so the reader keeps a trie of all spellings of the values so
/// far. A text that has left the trie is new, and is read as any value is. Each node of the trie knows the shortest way
/// to a new value. The trie is persistent: adding a value copies only that value's path, so the routes of a beam search
/// share the rest.
class DistinctReader {
 public:
  /// Identifies the values that have been read, together with the part of the next value that has been read.
  using Place = int;
  static constexpr Place kStart = 0;
  static constexpr Place kDead = -1;

  /// The rules must outlive it.
  DistinctReader(const Rules& rules, const Distinct& list);

  Place next(Place place, Symbol symbol);
  /// Records the value that `place` accepts, and gives the place before the next value. That is `kDead` if all values
  /// have been used.
  Place after_value(Place place);

  /// These three mean what they do for an `Automaton`, and concern the current value.
  [[nodiscard]] int distance(Place place) const;
  [[nodiscard]] bool accepts(Place place) const { return distance(place) == 0; }
  [[nodiscard]] Token way_out(Place place) const;

  /// The rule for what follows the value that `place` accepts.
  RuleId tail(Place place);

  /// Copies a place of another reader into this one.
  Place adopt(const DistinctReader& other, Place place);
  /// Roughly the bytes that the reader holds.
  [[nodiscard]] std::size_t size() const;

  struct Supply {
    int values = 0;  ///< At least this many different values exist.
    /// While fewer values have been used, the next one's distance is at most this.
    int tokens = 0;
  };

  /// Looks for `wanted` different values.
  Supply measure_supply(int wanted, Effort& effort);

 private:
  using NodeId = int;
  static constexpr NodeId kOffTrie = -1;
  /// The step between two values. Every other step is a symbol, and so is smaller.
  static constexpr int kBoundary = 256;

  struct Node {
    std::vector<std::pair<Symbol, NodeId>> children;
    bool is_used = false;   // whether a value that was read ends here
    int distance = kNoWay;  // to the end of a new value
    Symbol way_out = 0;
  };
  /// One place. The places form a tree, in which the path to a place is the text that led there.
  struct Entry {
    Place parent = kDead;
    int step = kBoundary;  // the symbol that led here, or `kBoundary`
    Automaton::State state = Automaton::kStart;
    NodeId root = kOffTrie;  // the trie of the values so far
    NodeId node = kOffTrie;  // where the current value is in that trie
    Place first_child = kDead;
    Place next_sibling = kDead;
  };
  struct Move {
    int distance;  // the distance after the symbol
    Symbol symbol;

    auto operator<=>(const Move&) const = default;
  };

  /// Returns the child of a place for one step. `make_entry` makes it, if it is new.
  template <class Make>
  Place follow(Place place, int step, Make make_entry);
  [[nodiscard]] std::string text_of(Place place) const;
  [[nodiscard]] NodeId child(NodeId node, Symbol symbol) const;
  /// Adds a spelling to a trie, and returns the new root. Nodes from `first_own` on belong to no other trie, so they
  /// are changed in place.
  NodeId insert(NodeId root, std::string_view spelling, NodeId first_own);
  void find_way_out(NodeId id, Automaton::State state);
  const std::vector<Move>& nearest_moves_first(Automaton::State state);

  const Rules* rules_;
  Distinct list_;
  Automaton values_;
  std::vector<Automaton> kinds_;  // empty if the list has only one kind
  std::vector<Entry> places_{1};
  std::vector<Node> nodes_;
  std::unordered_map<Automaton::State, std::vector<Move>> moves_;
  std::size_t trie_bytes_ = 0;
};

}  // namespace fresco::grammar
