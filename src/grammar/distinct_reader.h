#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "grammar/automaton.h"

namespace fresco::grammar {

/// Reads the values of a `Distinct` list, and refuses each byte after which only a repeated value could follow.
///
/// No grammar can say that values differ, so this remembers them: a trie holds all spellings of the values so far.
/// A text that has left the trie is new, and is read as any value is. A node of the trie knows the shortest way to
/// leave it. Adding a value copies only that value's path, so the routes of a search share the rest.
class DistinctReader {
 public:
  /// The values so far, and the start of the next.
  using Place = int;
  static constexpr Place kStart = 0;
  static constexpr Place kDead = -1;

  /// The rules must outlive it.
  DistinctReader(const Rules& rules, const Distinct& list);

  Place next(Place place, Symbol symbol);
  /// Before the value that follows the one that `place` accepts. It is dead if all values have been used.
  Place after_value(Place place);

  /// As for an `Automaton`.
  [[nodiscard]] int distance(Place place) const;
  [[nodiscard]] bool accepts(Place place) const { return distance(place) == 0; }
  [[nodiscard]] Token way_out(Place place) const;

  /// What follows the value that `place` accepts.
  RuleId tail(Place place);

  /// The name here of another reader's place.
  Place adopt(const DistinctReader& other, Place place);
  /// About the bytes that it has gathered.
  [[nodiscard]] std::size_t size() const;

  struct Supply {
    int values = 0;  ///< There are at least so many.
    int tokens = 0;  ///< While fewer have been used, the next value's distance is at most this.
  };

  /// Looks for `wanted` different values.
  Supply measure_supply(int wanted, Effort& effort);

 private:
  using NodeId = int;
  static constexpr NodeId kOffTrie = -1;
  /// In the history of a place, it stands between two values.
  static constexpr int kBoundary = 256;

  struct Node {
    std::vector<std::pair<Symbol, NodeId>> children;
    bool is_used = false;   // whether a value that was read ends here
    int distance = kNoWay;  // to the end of a new value
    Symbol way_out = 0;
  };
  /// The places form a tree, in which the path to each is its history.
  struct Entry {
    Place parent = kDead;
    int step = kBoundary;  // the symbol that led here
    Automaton::State state = Automaton::kStart;
    NodeId root = kOffTrie;
    NodeId node = kOffTrie;
    Place first_child = kDead;
    Place next_sibling = kDead;
  };
  struct Move {
    int distance;  // after it
    Symbol symbol;

    auto operator<=>(const Move&) const = default;
  };

  /// The child of a place for one step, which is made if it is new.
  template <class Make>
  Place follow(Place place, int step, Make make_entry);
  [[nodiscard]] std::string text_of(Place place) const;
  [[nodiscard]] NodeId child(NodeId node, Symbol symbol) const;
  /// Gives the new root. The nodes from `first_own` on belong to no other trie, and are changed in place.
  NodeId insert(NodeId root, std::string_view spelling, NodeId first_own);
  void find_way_out(NodeId id, Automaton::State state);
  const std::vector<Move>& nearest_moves_first(Automaton::State state);

  const Rules* rules_;
  Distinct list_;
  Automaton values_;
  std::vector<Automaton> kinds_;  // none if there is only one kind
  std::vector<Entry> places_{1};
  std::vector<Node> nodes_;
  std::unordered_map<Automaton::State, std::vector<Move>> moves_;
  std::size_t trie_bytes_ = 0;
};

}  // namespace fresco::grammar
