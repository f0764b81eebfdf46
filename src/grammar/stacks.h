#pragma once

#include <compare>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "grammar/rule_id.h"

namespace fresco::grammar {

/// A frame of the parser's stack: a rule, and how far it has been read.
struct Frame {
  RuleId rule = kEmpty;
  int place = 0;         ///< A literal's offset, a repeat's count, a DFA's state, and so on.
  int count = 0;         ///< The moves that a DFA has made, or the elements that a list has.
  int links = 0;         ///< The id of an object's `Members::Links`.
  bool between = false;  ///< Whether a list is between two of its elements.

  auto operator<=>(const Frame&) const = default;
};

/// A graph-structured stack, as in a GLR parser. Equal stacks are one node, and one frame can lie on several stacks at
/// once.
///
/// Without that sharing, alternatives that look alike would double the number of stacks at each level of a recursive
/// schema.
class Stacks {
 public:
  using Stack = int;
  static constexpr Stack kBottom = 0;

  /// `distance_of` gives the frame's own distance, which may be `kNoWay`. It is only called for a new stack.
  template <class Distance>
  Stack push(const Frame& top, Stack below, Distance distance_of) {
    work_ += 2 * sizeof(Node);
    const auto [entry, is_new] = ids_.try_emplace({top, below}, static_cast<Stack>(nodes_.size()));
    if (is_new) nodes_.push_back({top, below, total_distance(top, distance_of(), below)});
    return entry->second;
  }

  /// Returns one node that stands for all of these stacks. It needs at least one, and reorders them.
  Stack join(std::vector<Stack>& stacks);

  /// Calls `visit` on the stacks that were joined into this one, or else on itself.
  template <class Visit>
  void for_each_branch(Stack stack, Visit visit) const {
    for (; nodes_[stack].top.rule == kFork; stack = nodes_[stack].below) visit(nodes_[stack].top.place);
    visit(stack);
  }

  /// `top` and `below` need a single branch that is not the bottom.
  [[nodiscard]] const Frame& top(Stack stack) const { return nodes_[stack].top; }
  [[nodiscard]] Stack below(Stack stack) const { return nodes_[stack].below; }
  [[nodiscard]] int distance(Stack stack) const { return nodes_[stack].distance; }

  /// Marks the stack as visited, and returns whether it was not yet marked. `clear_marks` takes constant time.
  bool mark(Stack stack) { return std::exchange(nodes_[stack].mark, mark_) != mark_; }
  void clear_marks() { mark_ += 1; }

  /// Copies `stacks` from another graph, and replaces each by its id in this one. `push_copy(top, below)` must push one
  /// of the other graph's frames here.
  template <class Push>
  void adopt(const Stacks& other, std::span<Stack> stacks, Push push_copy) {
    std::vector<Stack> names(other.nodes_.size(), kBottom);
    for (const Stack old : other.reached_from(stacks)) {
      const Node& node = other.nodes_[old];
      const Stack below = names[node.below];
      names[old] = node.top.rule == kFork ? fork(names[node.top.place], below) : push_copy(node.top, below);
    }
    for (Stack& stack : stacks) stack = names[stack];
  }

  /// Roughly the bytes that the graph would hold if every push had made a new node. That also measures the time spent.
  [[nodiscard]] std::size_t work() const { return work_; }

 private:
  /// A node with this rule is a union of the stack in its `place` and the stacks below it.
  static constexpr RuleId kFork = -1;

  struct Node {
    Frame top;
    Stack below = kBottom;
    int distance = 0;
    int mark = 0;
  };
  using Key = std::pair<Frame, Stack>;
  struct KeyHash {
    std::size_t operator()(const Key& key) const noexcept;
  };

  Stack fork(Stack branch, Stack others);
  [[nodiscard]] int total_distance(const Frame& top, int own, Stack below) const;
  /// All the nodes that these stacks are made of, except the bottom. Each comes after the nodes that it refers to.
  [[nodiscard]] std::vector<Stack> reached_from(std::span<const Stack> stacks) const;

  std::vector<Node> nodes_{1};
  std::unordered_map<Key, Stack, KeyHash> ids_;
  int mark_ = 1;
  std::size_t work_ = 0;
};

}  // namespace fresco::grammar
