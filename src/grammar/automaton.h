#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "grammar/rules.h"
#include "grammar/stacks.h"

namespace fresco::grammar {

class DistinctReader;

/// Reads text against a rule. A state is the set of stacks that the text so far may have left; states and their moves
/// are made as they are first met, so nothing is computed for the vocabulary ahead of time.
///
/// It accepts exactly the rule's texts, however many alternatives are open at once.
class Automaton {
 public:
  using State = int;
  static constexpr State kDead = 0;
  static constexpr State kStart = 1;

  /// `root` is not `kNever`. The rules must outlive it.
  Automaton(const Rules& rules, RuleId root);
  Automaton(Automaton&& other) noexcept;
  Automaton& operator=(Automaton&& other) noexcept;
  ~Automaton();

  [[nodiscard]] State next(State state, std::string_view symbols) {
    while (!symbols.empty() && state != kDead) {
      const State known = (*states_[state].moves)[static_cast<Symbol>(symbols.front())];
      if (known == kUnknown) {
        state = find_move(state, symbols);
      } else {
        state = known;
        symbols.remove_prefix(1);
      }
    }
    return state;
  }

  [[nodiscard]] bool accepts(State state) const { return distance(state) == 0; }
  /// A number of tokens in which it can surely accept.
  [[nodiscard]] int distance(State state) const { return states_[state].distance; }
  /// A token that lowers the distance of a live state, if that is not 0.
  [[nodiscard]] Token way_out(State state) const { return states_[state].way_out; }

  /// About the bytes that it has gathered, which also tells the time that it has spent.
  [[nodiscard]] std::size_t size() const;
  /// Forgets what it has gathered, and gives the new name of `state`.
  State forget_all_but(State state);

 private:
  using Stack = Stacks::Stack;
  using Moves = std::array<State, 256>;
  static constexpr State kUnknown = -1;

  /// A frame on a stack, before the two have a name together.
  struct Item {
    Frame top;
    Stack below;
  };
  struct Summary {
    std::span<const Stack> stacks;  // the bottom, and those whose top reads or is deferred; no two have the same top
    Moves* moves = nullptr;
    int distance = kFarthest;
    Token way_out = 0;
  };
  struct LinksHash {
    std::size_t operator()(const Members::Links& links) const;
  };

  Stack push(const Frame& top, Stack below);
  [[nodiscard]] int own_distance(const Frame& frame);
  [[nodiscard]] Token first_token(Stack stack);
  DistinctReader& reader_of(RuleId list);
  [[nodiscard]] Members::Position position_of(const Frame& frame) const;
  int name_of(const Members::Links& links);

  // A state is found by giving it items and stacks, expanding those until each can only read, and naming the result.

  void add(const Frame& top, Stack below);
  void add_stack(Stack stack);
  void expand(const Frame& top, Stack below);
  void expand_machine(const Machine& machine, const Frame& top, Stack below);
  void expand_members(const Members& members, const Frame& top, Stack below);
  void expand_distinct(const Distinct& list, const Frame& top, Stack below);
  State close();
  [[nodiscard]] bool is_deferred(const Frame& top) const;
  /// The state of this stack alone, whose top is deferred.
  State expansion_of(Stack stack);
  State name_state(std::vector<Stack> stacks);

  /// Reads at least one of the symbols, and removes what it has read.
  State find_move(State state, std::string_view& symbols);
  /// Adds what the stack becomes by reading. Gives the symbols around this one for which that is the same.
  Range read(Stack stack, Symbol symbol);
  void read_distinct(Stack stack, std::string_view& symbols);

  const Rules* rules_;
  RuleId root_;
  Stacks stacks_;
  std::vector<Summary> states_;
  std::map<std::vector<Stack>, State> state_ids_;
  std::unordered_map<Stack, State> expansions_;
  std::deque<Moves> moves_;  // the first stays unknown, for the states that do not keep their moves
  std::map<RuleId, std::unique_ptr<DistinctReader>> readers_;
  std::vector<Members::Links> links_{1};
  std::unordered_map<Members::Links, int, LinksHash> link_ids_;
  std::size_t size_ = 0;

  // Of the state that is being found.
  std::vector<Item> to_expand_;  // a heap
  std::vector<Item> to_read_;
  bool reaches_bottom_ = false;
};

}  // namespace fresco::grammar
