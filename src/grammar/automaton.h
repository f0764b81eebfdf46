#pragma once

#include <array>
#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "grammar/rules.h"

namespace fresco::grammar {

/// Reads text against a rule. A state is the set of stacks that the text so far may have left; states and their moves
/// are made as they are first met, so nothing is computed for the vocabulary ahead of time.
class Automaton {
 public:
  using State = int;
  static constexpr State kDead = 0;
  static constexpr State kStart = 1;
  /// Of more stacks than this, a state keeps those that are nearest to the end.
  static constexpr std::size_t kMaxStacks = 4096;

  /// `root` is not `kNever`. The rules must outlive it.
  Automaton(const Rules& rules, RuleId root);

  [[nodiscard]] State next(State state, std::string_view symbols) {
    for (std::size_t i = 0; i < symbols.size() && state != kDead; ++i) {
      const auto symbol = static_cast<Symbol>(symbols[i]);
      const State known = moves_[state][symbol];
      state = known != kUnknown ? known : find_move(state, symbol);
    }
    return state;
  }

  [[nodiscard]] bool accepts(State state) const { return distance(state) == 0; }
  /// A number of tokens in which it can surely accept.
  [[nodiscard]] int distance(State state) const { return states_[state].distance; }
  /// A token that lowers the distance of a live state, if that is not 0.
  [[nodiscard]] Token way_out(State state) const { return states_[state].way_out; }

  /// About the bytes that it has gathered, which also tells the time that it has spent.
  [[nodiscard]] std::size_t size() const { return size_; }
  /// Forgets what it has gathered, and gives the new name of `state`.
  State forget_all_but(State state);

 private:
  using Stack = int;  // its top frame
  static constexpr Stack kBottom = 0;
  static constexpr State kUnknown = -1;

  /// The rest of a rule, and what follows it.
  struct Frame {
    RuleId rule = kEmpty;
    Stack below = kBottom;
    int place = 0;
    int moves = 0;  // of a machine that counts them

    bool operator==(const Frame&) const = default;
  };
  struct FrameHash {
    std::size_t operator()(const Frame& frame) const;
  };
  struct Entry {
    Frame frame;
    int distance = 0;
    int visit = 0;
  };
  struct Summary {
    std::vector<Stack> stacks;  // each with a range or a literal on top, or empty
    int distance = kFarthest;
    Token way_out = 0;
  };

  Stack push(const Frame& frame);
  Stack copy(const Automaton& other, Stack stack);
  /// Adds the stacks that this one becomes without reading. Returns false if it can only read.
  bool expand(Frame top, std::vector<Stack>& found);
  State close(std::vector<Stack> found);
  [[nodiscard]] Token first_token(const Frame& top) const;
  State find_move(State state, Symbol symbol);

  const Rules* rules_;
  RuleId root_;
  std::vector<Entry> frames_{1};
  std::unordered_map<Frame, Stack, FrameHash> frame_ids_;
  std::vector<Summary> states_;
  std::deque<std::array<State, 256>> moves_;
  std::map<std::vector<Stack>, State> state_ids_;
  int visit_ = 0;
  std::size_t size_ = 0;
};

}  // namespace fresco::grammar
