#include "grammar/rules.h"

#include <algorithm>
#include <queue>
#include <ranges>
#include <span>

#include "grammar/distinct_reader.h"
#include "grammar/step_costs.h"

namespace fresco::grammar {
namespace {

constexpr std::size_t kStepsPerRule = 4;
constexpr std::size_t kStepsPerLiteralByte = 8;
/// A choice among fewer literals is as quick to read without a trie.
constexpr std::size_t kLeastLiteralsInTrie = 16;

/// An option of a choice: a literal, and what follows it.
struct Word {
  RuleId head;
  RuleId rest;
  const Literal* literal;
};

/// The words below one node of a trie. They share their first `depth` symbols, and all are longer than that.
struct Group {
  std::span<const Word> words;
  int depth;
};

/// A node without edges, whose distance and way out are those of the word that is quickest to finish.
Trie::Node node_for(const Group& group, const Rules& rules) {
  Trie::Node node;
  for (const Word& word : group.words) {
    const Lexicon::Spelling& spelling = word.literal->spelling[group.depth];
    const int distance = capped(spelling.tokens + rules.distance(word.rest));
    if (distance >= node.distance) continue;
    node.distance = distance;
    node.way_out = spelling.token;
  }
  return node;
}

/// `self` is the id that the trie will have. Its nodes are made breadth first, one for each group.
Trie build_trie(std::vector<Word> words, RuleId self, const Rules& rules) {
  std::ranges::sort(words, {}, [](const Word& word) -> const std::string& { return word.literal->symbols; });
  std::vector<Group> groups{{words, 0}};
  Trie trie;
  while (trie.nodes.size() < groups.size()) {
    const Group group = groups[trie.nodes.size()];
    Trie::Node& node = trie.nodes.emplace_back(node_for(group, rules));
    const int depth = group.depth + 1;
    const auto symbol_of = [&](const Word& word) { return static_cast<Symbol>(word.literal->symbols[group.depth]); };
    for (std::span<const Word> left = group.words; !left.empty();) {
      const Word& word = left.front();
      const Symbol symbol = symbol_of(word);
      const std::size_t alike = std::ranges::upper_bound(left, symbol, {}, symbol_of) - left.begin();
      const bool ends = std::ssize(word.literal->symbols) == depth;
      if (ends) {
        node.edges.push_back({symbol, word.rest, 0, kEmpty});
      } else if (alike == 1) {
        node.edges.push_back({symbol, word.head, depth, word.rest});
      } else {
        node.edges.push_back({symbol, self, static_cast<int>(groups.size()), kEmpty});
        groups.push_back({left.first(alike), depth});
      }
      left = left.subspan(ends ? 1 : alike);
    }
  }
  return trie;
}

/// Fills in each state's `moves_left` and `distance`, by a breadth-first search backwards from the accepting states.
void measure_states(DfaRule& rule, const Dfa& dfa, const Rules& rules) {
  std::vector<std::vector<DfaRule::Move>> backwards(rule.states.size());
  std::queue<int> reached;
  for (int state = 0; state < std::ssize(rule.states); ++state) {
    for (const auto& [character, target] : rule.states[state].moves) backwards[target].push_back({character, state});
    if (!dfa.accepts(state)) continue;
    rule.states[state].moves_left = 0;
    rule.states[state].distance = 0;
    reached.push(state);
  }
  for (; !reached.empty(); reached.pop()) {
    const DfaRule::State& later = rule.states[reached.front()];
    for (const auto& [character, source] : backwards[reached.front()]) {
      DfaRule::State& state = rule.states[source];
      if (state.moves_left == kFarthest) reached.push(source);
      if (state.moves_left <= later.moves_left) continue;
      state.moves_left = later.moves_left + 1;
      state.distance = std::min(state.distance, later.distance + rules.distance(character));
    }
  }
}

}  // namespace

int Distinct::distance(int done, int tokens) const {
  const std::int64_t later = std::max(count.least - done - 1, 0);
  return capped(tokens + tail_tokens + later * (separator_tokens + value_tokens + tail_tokens));
}

Rules::Rules(const Lexicon& lexicon) : lexicon_(&lexicon) {
  add(Choice{}, kFarthest);        // kNever
  add(Repeat{kNever, {0, 0}}, 0);  // kEmpty
}

RuleId Rules::add(Rule rule, std::int64_t distance) {
  effort_.spend(kStepsPerRule);
  rules_.push_back(std::move(rule));
  distances_.push_back(capped(distance));
  return static_cast<RuleId>(rules_.size()) - 1;
}

RuleId Rules::range(Symbol first, Symbol last) { return add(Range{first, last}, 1); }

RuleId Rules::literal(std::string_view symbols) {
  effort_.spend(1 + symbols.size() / kBytesHashedPerStep);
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
    if (head == kEmpty) continue;
    const int tokens = distances_[head] + distances_[tail];
    tail = tail == kEmpty ? head : add(Pair{head, tail}, tokens);
  }
  return tail;
}

RuleId Rules::choice(std::vector<RuleId> options) {
  effort_.spend(options.size());
  std::erase(options, kNever);
  gather_literals(options);
  if (options.size() < 2) return options.empty() ? kNever : options.front();
  const RuleId nearest = std::ranges::min(options, {}, [&](RuleId option) { return distances_[option]; });
  return add(Choice{std::move(options)}, distances_[nearest]);
}

void Rules::gather_literals(std::vector<RuleId>& options) {
  if (options.size() < kLeastLiteralsInTrie) return;
  std::vector<Word> words;
  std::vector<RuleId> others;
  for (const RuleId option : options) {
    const auto* pair = std::get_if<Pair>(&rules_[option]);
    const auto [head, rest] = pair != nullptr ? *pair : Pair{option, kEmpty};
    if (const auto* literal = std::get_if<Literal>(&rules_[head])) {
      effort_.spend(literal->symbols.size());
      words.push_back({head, rest, literal});
    } else {
      others.push_back(option);
    }
  }
  if (words.size() < kLeastLiteralsInTrie) return;
  Trie trie = build_trie(std::move(words), static_cast<RuleId>(rules_.size()), *this);
  const int tokens = trie.nodes.front().distance;
  others.push_back(add(std::move(trie), tokens));
  options = std::move(others);
}

RuleId Rules::repeat(RuleId body, const Count& count) {
  if (count.least > count.most) return kNever;
  if (body == kNever || count.most == 0) return count.least == 0 ? kEmpty : kNever;
  return add(Repeat{body, count}, std::int64_t{count.least} * distances_[body]);
}

RuleId Rules::machine(const Dfa& dfa, int most_characters, const Speller& spell) {
  DfaRule built{std::vector<DfaRule::State>(dfa.states.size()), most_characters};
  for (int state = 0; state < std::ssize(dfa.states); ++state) {
    effort_.spend(kStepsPerRule + dfa.states[state].edges.size());
    std::map<int, CharSet> by_target;
    for (const Dfa::Edge& edge : dfa.states[state].edges) by_target[edge.target].push_back(edge.characters);
    for (const auto& [target, characters] : by_target) built.states[state].moves.push_back({spell(characters), target});
  }
  measure_states(built, dfa, *this);
  if (built.states.empty() || built.states.front().moves_left > most_characters) return kNever;
  const int tokens = built.states.front().distance;
  return add(std::move(built), tokens);
}

Distinct Rules::measured(Distinct list, int wanted) {
  std::erase_if(list.kinds, [](const Distinct::Kind& kind) { return kind.value == kNever || kind.tail == kNever; });
  if (list.kinds.empty()) return list;
  std::vector<RuleId> values;
  for (const auto& [value, tail] : list.kinds) {
    values.push_back(value);
    list.tail_tokens = std::max(list.tail_tokens, distances_[tail]);
  }
  list.any_value = choice(std::move(values));
  list.separator_tokens = distances_[list.separator];
  list.value_tokens = distances_[list.any_value];
  list.supply = 1;
  if (wanted > 1) {
    const auto [supply, tokens] = DistinctReader(*this, list).measure_supply(wanted, effort_);
    list.supply = supply;
    list.value_tokens = std::max(list.value_tokens, tokens);
  }
  return list;
}

RuleId Rules::distinct(Distinct list) {
  const int wanted = std::max(list.count.least, 1);
  if (wanted > list.count.most) return kNever;
  list = measured(std::move(list), wanted);
  if (list.supply < wanted) return kNever;
  const int tokens = list.distance(0, distances_[list.any_value]);
  return add(std::make_shared<const Distinct>(std::move(list)), tokens);
}

RuleId Rules::members(Members::Plan plan) {
  plan.other.tokens = distances_[plan.other.rule];
  return add_members(std::move(plan));
}

RuleId Rules::members(Members::Plan plan, Distinct others) {
  const auto required = static_cast<int>(std::ranges::count_if(plan.declared, &Members::Member::required));
  others.count = plan.count;
  others = measured(std::move(others), plan.count.least - required);
  if (others.supply > 0) {
    plan.other_supply = others.supply;
    plan.other.tokens = capped(others.value_tokens + others.tail_tokens);
    // This rule's own distance is never read, because only the `Members` rule leads into it.
    plan.other.rule = add(std::make_shared<const Distinct>(std::move(others)), kFarthest);
  }
  return add_members(std::move(plan));
}

RuleId Rules::add_members(Members::Plan plan) {
  plan.separator_tokens = distances_[plan.separator];
  for (Members::Member& member : plan.declared) member.tokens = distances_[member.rule];
  auto members = std::make_shared<const Members>(std::move(plan), effort_);
  const int tokens = members->distance_before_member({});
  return tokens == kNoWay ? kNever : add(std::move(members), tokens);
}

int Rules::distance(RuleId rule, int place) const {
  if (place == 0) return distances_[rule];
  if (const auto* text = std::get_if<Literal>(&rules_[rule])) return text->spelling[place].tokens;
  if (const auto* trie = std::get_if<Trie>(&rules_[rule])) return trie->nodes[place].distance;
  if (const auto* walk = std::get_if<DfaRule>(&rules_[rule])) return walk->states[place].distance;
  const auto& [body, count] = std::get<Repeat>(rules_[rule]);
  return capped(std::int64_t{std::max(count.least - place, 0)} * distances_[body]);
}

}  // namespace fresco::grammar
