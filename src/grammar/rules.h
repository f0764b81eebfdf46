#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "grammar/dfa.h"
#include "grammar/lexicon.h"
#include "grammar/members.h"
#include "grammar/rule_id.h"

namespace fresco::grammar {

struct Range {
  Symbol first;
  Symbol last;
};

struct Literal {
  std::string symbols;
  std::vector<Lexicon::Spelling> spelling;
};

struct Pair {
  RuleId head;
  RuleId tail;
};

struct Choice {
  std::vector<RuleId> options;
};

/// A choice among many options that start with literals. Those that start alike are read as one.
struct Trie {
  /// After `symbol` come `rule` from `place` on, which is another node or the rest of one literal, and then `rest`.
  struct Edge {
    Symbol symbol;
    RuleId rule;
    int place;
    RuleId rest;
  };
  struct Node {
    std::vector<Edge> edges;  ///< By symbol, which several may share.
    int distance = kNoWay;
    Token way_out = 0;
  };

  std::vector<Node> nodes;
};

struct Repeat {
  RuleId body;
  Count count;
};

/// A `Dfa` whose characters have been spelled, and which takes at most `most_moves` of them.
struct Machine {
  struct Move {
    RuleId character;
    int target;
  };
  struct State {
    std::vector<Move> moves;
    int moves_left = kFarthest;  ///< The fewest, before it accepts.
    int distance = kFarthest;    ///< That way.
  };

  std::vector<State> states;
  int most_moves;
};

/// A list of one or more values that all differ: an array's items, or an object's keys. Each value has a tail, and the
/// separator and space lie between a tail and the next value. `DistinctReader` reads it.
struct Distinct {
  /// No value is of two kinds.
  struct Kind {
    RuleId value;
    RuleId tail;
  };
  /// Gives every text that the values' rules may have for the same value as this one.
  using Spellings = std::vector<std::string> (*)(std::string_view text);

  std::vector<Kind> kinds;
  Spellings spellings;
  RuleId separator;
  RuleId space;  ///< It may be empty.
  Count count;

  // `Rules` works these out.
  RuleId any_value = kNever;
  int supply = 0;        ///< There are at least so many values.
  int value_tokens = 0;  ///< At most, for the next value while the list is too short.
  int tail_tokens = 0;
  int separator_tokens = 0;

  /// Whether there are enough values for the list, if `done` elements of another sort count towards its length.
  [[nodiscard]] bool can_start_at(int done) const { return done < count.most && count.least - done <= supply; }
  /// After `done` elements, if the next value takes `tokens`.
  [[nodiscard]] int distance(int done, int tokens) const;
};

using Rule = std::variant<Range, Literal, Pair, Choice, Trie, Repeat, Machine, std::shared_ptr<const Members>,
                          std::shared_ptr<const Distinct>>;

/// A grammar without cycles: a rule is made of earlier ones. Each knows its distance, a number of tokens in which it
/// can surely be written. Only `kNever` matches nothing, so whatever has been begun can be finished.
class Rules {
 public:
  /// A rule for one character of the set.
  using Speller = std::function<RuleId(const CharSet&)>;

  explicit Rules(const Lexicon& lexicon);

  RuleId range(Symbol first, Symbol last);
  RuleId literal(std::string_view symbols);
  RuleId sequence(const std::vector<RuleId>& parts);
  RuleId choice(std::vector<RuleId> options);
  /// `body` must not match the empty text.
  RuleId repeat(RuleId body, const Count& count);
  RuleId machine(const Dfa& dfa, int most_characters, const Speller& spell);
  RuleId distinct(Distinct list);
  /// One or more members. It fills in the plan's tokens and supply.
  RuleId members(Members::Plan plan);
  /// The same, where `others` take the place of `plan.other`, and have keys that differ.
  RuleId members(Members::Plan plan, Distinct others);

  [[nodiscard]] const Rule& operator[](RuleId rule) const { return rules_[rule]; }
  /// From a place in a rule: a literal's offset, a trie's node, a repeat's count or a machine's state.
  [[nodiscard]] int distance(RuleId rule, int place = 0) const;

  [[nodiscard]] const Lexicon& lexicon() const { return *lexicon_; }
  /// All that is compiled for these rules spends from it.
  [[nodiscard]] Effort& effort() { return effort_; }

 private:
  RuleId add(Rule rule, std::int64_t distance);
  /// Works out a list's figures, as far as `wanted` values. Its supply is 0 if it has none.
  Distinct measured(Distinct list, int wanted);
  RuleId add_members(Members::Plan plan);
  /// Replaces the options that start with a literal by one trie, if they are many.
  void gather_literals(std::vector<RuleId>& options);

  const Lexicon* lexicon_;
  Effort effort_;
  std::vector<Rule> rules_;
  std::vector<int> distances_;
  std::unordered_map<std::string, RuleId> literals_;
};

}  // namespace fresco::grammar
