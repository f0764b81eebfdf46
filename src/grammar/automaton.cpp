#include "grammar/automaton.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "base/numbers.h"

namespace fresco::grammar {

std::size_t Automaton::FrameHash::operator()(const Frame& frame) const {
  return scramble(scramble(area(frame.rule, kUnbounded) + frame.below) + area(frame.place, kUnbounded) + frame.moves);
}

Automaton::Automaton(const Rules& rules, RuleId root) : rules_(&rules), root_(root) {
  close({});
  close({push({root})});
}

Automaton::State Automaton::forget_all_but(State state) {
  Automaton fresh(*rules_, root_);
  std::vector<Stack> stacks = states_[state].stacks;
  for (Stack& stack : stacks) stack = fresh.copy(*this, stack);
  state = fresh.close(std::move(stacks));
  *this = std::move(fresh);
  return state;
}

Automaton::Stack Automaton::copy(const Automaton& other, Stack stack) {
  if (stack == kBottom) return kBottom;
  Frame frame = other.frames_[stack].frame;
  frame.below = copy(other, frame.below);
  return push(frame);
}

Automaton::Stack Automaton::push(const Frame& frame) {
  size_ += 2 * sizeof(Entry);
  const auto [entry, is_new] = frame_ids_.try_emplace(frame, static_cast<Stack>(frames_.size()));
  if (is_new) {
    frames_.push_back(
        {frame, std::min(rules_->distance(frame.rule, frame.place) + frames_[frame.below].distance, kFarthest)});
  }
  return entry->second;
}

bool Automaton::expand(Frame top, std::vector<Stack>& found) {
  const Rule& rule = (*rules_)[top.rule];
  if (const auto* pair = std::get_if<Pair>(&rule)) {
    found.push_back(push({pair->head, push({pair->tail, top.below})}));
  } else if (const auto* choice = std::get_if<Choice>(&rule)) {
    for (const RuleId option : choice->options) found.push_back(push({option, top.below}));
  } else if (const auto* repeat = std::get_if<Repeat>(&rule)) {
    const auto [least, most] = repeat->count;
    if (top.place >= least) found.push_back(top.below);
    const int done = most == kUnbounded && top.place == least ? least : top.place + 1;
    if (done <= most) found.push_back(push({repeat->body, push({top.rule, top.below, done})}));
  } else if (const auto* machine = std::get_if<Machine>(&rule)) {
    if (machine->states[top.place].moves_left == 0) found.push_back(top.below);
    const int moves = machine->most_moves == kUnbounded ? 0 : top.moves + 1;
    for (const auto& [character, target] : machine->states[top.place].moves) {
      if (machine->states[target].moves_left > machine->most_moves - moves) continue;
      found.push_back(push({character, push({top.rule, top.below, target, moves})}));
    }
  } else {
    return false;
  }
  return true;
}

// Nearest first, and among equals the latest, so that the stacks that are kept include a shortest way out.
Automaton::State Automaton::close(std::vector<Stack> found) {
  visit_ += 1;
  std::priority_queue<std::tuple<int, int, Stack>> pending;
  std::vector<Stack> stacks;
  for (int order = 0; stacks.size() < kMaxStacks;) {
    for (const Stack stack : found) {
      Entry& entry = frames_[stack];
      if (std::exchange(entry.visit, visit_) != visit_) pending.emplace(-entry.distance, order++, stack);
    }
    found.clear();
    if (pending.empty()) break;
    const Stack stack = std::get<2>(pending.top());
    pending.pop();
    if (stack == kBottom || !expand(frames_[stack].frame, found)) stacks.push_back(stack);
  }

  Summary summary{stacks};
  std::ranges::sort(stacks);
  const auto [entry, is_new] = state_ids_.try_emplace(std::move(stacks), static_cast<State>(states_.size()));
  if (!is_new) return entry->second;
  if (!summary.stacks.empty()) {
    const Entry& nearest =
        frames_[std::ranges::min(summary.stacks, {}, [&](Stack each) { return frames_[each].distance; })];
    summary.distance = nearest.distance;
    summary.way_out = first_token(nearest.frame);
  }
  states_.push_back(std::move(summary));
  moves_.emplace_back().fill(kUnknown);
  size_ += sizeof(moves_.back());
  return entry->second;
}

Token Automaton::first_token(const Frame& top) const {
  const Rule& rule = (*rules_)[top.rule];
  if (const auto* literal = std::get_if<Literal>(&rule)) return literal->spelling[top.place].token;
  const auto* range = std::get_if<Range>(&rule);
  return range != nullptr ? rules_->lexicon().token(std::string(1, static_cast<char>(range->first))) : 0;
}

// The symbols around this one that no stack tells from it get the same move.
Automaton::State Automaton::find_move(State state, Symbol symbol) {
  std::vector<Stack> found;
  int alike_from = 0;
  int alike_to = static_cast<int>(moves_[state].size());
  size_ += states_[state].stacks.size() * sizeof(Stack);
  for (const Stack stack : states_[state].stacks) {
    if (stack == kBottom) continue;
    const Frame top = frames_[stack].frame;
    const auto* literal = std::get_if<Literal>(&(*rules_)[top.rule]);
    const auto letter = static_cast<Symbol>(literal != nullptr ? literal->symbols[top.place] : 0);
    const Range range = literal != nullptr ? Range{letter, letter} : std::get<Range>((*rules_)[top.rule]);
    for (const int cut : {int{range.first}, range.last + 1}) {
      if (std::cmp_less_equal(cut, symbol)) alike_from = std::max(alike_from, cut);
      if (std::cmp_greater(cut, symbol)) alike_to = std::min(alike_to, cut);
    }
    if (symbol < range.first || symbol > range.last) continue;
    const bool has_more = literal != nullptr && top.place + 1 < std::ssize(literal->symbols);
    found.push_back(has_more ? push({top.rule, top.below, top.place + 1}) : top.below);
  }
  const State target = found.empty() ? kDead : close(std::move(found));
  std::fill(moves_[state].begin() + alike_from, moves_[state].begin() + alike_to, target);
  return target;
}

}  // namespace fresco::grammar
