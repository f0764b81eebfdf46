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

/// Reads text against a rule, as a DFA that is built lazily. A state is the set of parser stacks that the text so far
/// may have left. States and their moves are made when they are first met, so nothing is computed for the vocabulary
/// ahead of time.
///
/// It accepts exactly the rule's texts, however many alternatives are open at once.
class Automaton {
 public:
  using State = int;
  static constexpr State kDead = 0;
  static constexpr State kStart = 1;

  /// `root` must not be `kNever`. The rules must outlive the automaton.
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
  /// A number of tokens in which an accepting state can surely be reached.
  [[nodiscard]] int distance(State state) const { return states_[state].distance; }
  /// A token that lowers the distance. The state must be neither dead nor accepting.
  [[nodiscard]] Token way_out(State state) const { return states_[state].way_out; }

  /// Roughly the bytes that its caches hold, which also measures the time that it has spent.
  [[nodiscard]] std::size_t size() const;
  /// Empties the caches, and returns the new id of `state`. All other ids become invalid.
  State forget_all_but(State state);

 private:
  using Stack = Stacks::Stack;
  static constexpr std::size_t kSymbols = 256;
  using Moves = std::array<State, kSymbols>;
  static constexpr State kUnknown = -1;

  /// A frame and the stack below it, which have not yet been interned as one stack.
  struct Item {
    Frame top;
    Stack below;
  };
  struct Summary {
    // The stacks whose top frame reads a symbol or is deferred, and the bottom if the state accepts. No two have the
    // same top.
    std::span<const Stack> stacks;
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
  int intern_links(const Members::Links& links);

  // To build a state, `add` and `add_stack` collect its items. `closure` then expands them until each can only read a
  // symbol, and interns the result.

  void add(const Frame& top, Stack below);
  void add_stack(Stack stack);
  void expand(const Frame& top, Stack below);
  void expand_dfa(const DfaRule& dfa, const Frame& top, Stack below);
  void expand_members(const Members& members, const Frame& top, Stack below);
  void expand_distinct(const Distinct& list, const Frame& top, Stack below);
  State closure();
  /// A frame with very many alternatives is deferred: it stays unexpanded in a state, and is expanded once for all the
  /// states that hold it.
  [[nodiscard]] bool is_deferred(const Frame& top) const;
  /// The state that this stack alone expands to. Its top must be deferred.
  State expansion_of(Stack stack);
  State intern_state(std::vector<Stack> stacks);

  /// The slow path of `next`. It reads at least one of the symbols, and removes those that it has read.
  State find_move(State state, std::string_view& symbols);
  /// Adds the items that the deferred stacks become by reading one symbol. Returns whether there were any such stacks.
  bool read_deferred(std::span<const Stack> stacks, std::string_view symbol);
  /// Adds the items that the stack becomes by reading `symbol`. It returns the range of symbols around that one which
  /// have the same effect.
  Range read(Stack stack, Symbol symbol);
  void read_distinct(Stack stack, std::string_view& symbols);

  const Rules* rules_;
  RuleId root_;
  Stacks stacks_;
  std::vector<Summary> states_;
  std::map<std::vector<Stack>, State> state_ids_;
  std::unordered_map<Stack, State> expansions_;
  // The transition tables. The first stays all `kUnknown`, and serves the states that do not cache their moves.
  std::deque<Moves> moves_;
  std::map<RuleId, std::unique_ptr<DistinctReader>> readers_;
  std::vector<Members::Links> links_{1};
  std::unordered_map<Members::Links, int, LinksHash> link_ids_;
  std::size_t size_ = 0;

  // The items of the state that is being built.
  std::vector<Item> to_expand_;  // a heap
  std::vector<Item> to_read_;
  bool reaches_bottom_ = false;
};

}  // namespace fresco::grammar
