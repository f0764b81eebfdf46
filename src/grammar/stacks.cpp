#include "grammar/stacks.h"

#include <algorithm>

#include "base/numbers.h"

namespace fresco::grammar {
namespace {

std::uint64_t packed(int high, int low) {
  return std::uint64_t{static_cast<std::uint32_t>(high)} << 32U | static_cast<std::uint32_t>(low);
}

}  // namespace

std::size_t Stacks::KeyHash::operator()(const Key& key) const noexcept {
  const auto& [top, below] = key;
  const std::uint64_t hash = scramble(packed(top.rule, below)) + packed(top.place, top.count);
  return scramble(hash) + packed(top.links, top.between ? 1 : 0);
}

// The branches are chained in sorted order, so that equal sets of stacks get the same id.
Stacks::Stack Stacks::join(std::vector<Stack>& stacks) {
  if (stacks.size() == 1) return stacks.front();
  std::ranges::sort(stacks);
  stacks.erase(std::ranges::unique(stacks).begin(), stacks.end());

  std::vector<Stack> branches;
  for (const Stack stack : stacks) for_each_branch(stack, [&](Stack branch) { branches.push_back(branch); });
  work_ += branches.size() * sizeof(Stack);
  std::ranges::sort(branches);
  branches.erase(std::ranges::unique(branches).begin(), branches.end());

  Stack joined = branches.front();
  for (const Stack branch : std::span(branches).subspan(1)) joined = fork(branch, joined);
  return joined;
}

Stacks::Stack Stacks::fork(Stack branch, Stack others) {
  return push({kFork, branch}, others, [&] { return distance(branch); });
}

int Stacks::total_distance(const Frame& top, int own, Stack below) const {
  if (top.rule == kFork) return std::min(own, distance(below));
  return own == kNoWay ? kNoWay : capped(std::int64_t{own} + distance(below));
}

std::vector<Stacks::Stack> Stacks::reached_from(std::span<const Stack> stacks) const {
  std::vector<bool> is_reached(nodes_.size());
  for (const Stack stack : stacks) is_reached[stack] = true;
  std::vector<Stack> reached;
  for (auto stack = static_cast<Stack>(nodes_.size()) - 1; stack != kBottom; --stack) {
    if (!is_reached[stack]) continue;
    reached.push_back(stack);
    const Node& node = nodes_[stack];
    is_reached[node.below] = true;
    if (node.top.rule == kFork) is_reached[node.top.place] = true;
  }
  std::ranges::reverse(reached);
  return reached;
}

}  // namespace fresco::grammar
