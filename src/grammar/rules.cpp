#include "grammar/rules.h"

#include <algorithm>
#include <queue>
#include <ranges>

namespace fresco::grammar {
namespace {

constexpr std::size_t kStepsPerRule = 4;
constexpr std::size_t kStepsPerLiteralByte = 8;

int capped(std::int64_t distance) { return static_cast<int>(std::min<std::int64_t>(distance, kFarthest)); }

}  // namespace

Rules::Rules(const Lexicon& lexicon) : lexicon_(&lexicon) {
  add(Choice{}, kFarthest);
  add(Repeat{kNever, {0, 0}}, 0);
}

RuleId Rules::add(Rule rule, std::int64_t distance) {
  effort_.spend(kStepsPerRule);
  rules_.push_back(std::move(rule));
  distances_.push_back(capped(distance));
  return static_cast<RuleId>(rules_.size()) - 1;
}

RuleId Rules::range(Symbol first, Symbol last) { return add(Range{first, last}, 1); }

RuleId Rules::literal(std::string_view symbols) {
  effort_.spend(1 + symbols.size() / 16);
  const auto [entry, is_new] = literals_.try_emplace(std::string(symbols), kEmpty);
  if (is_new && !symbols.empty()) {
    effort_.spend(kStepsPerLiteralByte * symbols.size());
    Literal rule{entry->first, lexicon_->spell(symbols)};
    const int tokens = rule.spelling.front().tokens;
    entry->second = add(std::move(rule), tokens);
  }
  return entry->second;
}

RuleId Rules::sequence(const std::vector<RuleId>& parts) {
  if (std::ranges::find(parts, kNever) != parts.end()) return kNever;
  RuleId tail = kEmpty;
  for (const RuleId head : std::views::reverse(parts)) {
    if (head != kEmpty) tail = tail == kEmpty ? head : add(Pair{head, tail}, distances_[head] + distances_[tail]);
  }
  return tail;
}

RuleId Rules::choice(std::vector<RuleId> options) {
  effort_.spend(options.size());
  std::erase(options, kNever);
  if (options.size() < 2) return options.empty() ? kNever : options.front();
  const RuleId nearest = std::ranges::min(options, {}, [&](RuleId option) { return distances_[option]; });
  return add(Choice{std::move(options)}, distances_[nearest]);
}

RuleId Rules::repeat(RuleId body, const Count& count) {
  if (count.least > count.most) return kNever;
  if (body == kNever || count.most == 0) return count.least == 0 ? kEmpty : kNever;
  return add(Repeat{body, count}, std::int64_t{count.least} * distances_[body]);
}

RuleId Rules::machine(const Dfa& dfa, int most_characters, const Speller& spell) {
  Machine built{std::vector<Machine::State>(dfa.states.size()), most_characters};
  std::vector<std::vector<Machine::Move>> backwards(dfa.states.size());
  std::queue<int> reached;
  for (int state = 0; state < std::ssize(dfa.states); ++state) {
    effort_.spend(kStepsPerRule + dfa.states[state].edges.size());
    std::map<int, CharSet> ways;
    for (const Dfa::Edge& edge : dfa.states[state].edges) ways[edge.target].push_back(edge.characters);
    for (const auto& [target, characters] : ways) {
      const RuleId character = spell(characters);
      built.states[state].moves.push_back({character, target});
      backwards[target].push_back({character, state});
    }
    if (!dfa.accepts(state)) continue;
    built.states[state].moves_left = built.states[state].distance = 0;
    reached.push(state);
  }
  for (; !reached.empty(); reached.pop()) {
    const Machine::State& later = built.states[reached.front()];
    for (const auto& [character, source] : backwards[reached.front()]) {
      Machine::State& state = built.states[source];
      if (state.moves_left == kFarthest) reached.push(source);
      if (state.moves_left <= later.moves_left) continue;
      state.moves_left = later.moves_left + 1;
      state.distance = std::min(state.distance, later.distance + distances_[character]);
    }
  }
  if (built.states.empty() || built.states.front().moves_left > most_characters) return kNever;
  const int tokens = built.states.front().distance;
  return add(std::move(built), tokens);
}

int Rules::distance(RuleId rule, int place) const {
  if (place == 0) return distances_[rule];
  if (const auto* text = std::get_if<Literal>(&rules_[rule])) return text->spelling[place].tokens;
  if (const auto* walk = std::get_if<Machine>(&rules_[rule])) return walk->states[place].distance;
  const auto& [body, count] = std::get<Repeat>(rules_[rule]);
  return capped(std::int64_t{std::max(count.least - place, 0)} * distances_[body]);
}

}  // namespace fresco::grammar
