// The rules that every constraint compiles to. `Automaton` reads text against them.
//
// Two terms recur in this folder. The *distance* of a rule, or of a parser's state, is a number of tokens in which it
// can surely be finished. Its *way out* is a next token that lowers the distance. Following the way out therefore
// finishes a valid reply within a known budget.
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

/// Matches one symbol from `first` to `last`.
struct Range {
  Symbol first;
  Symbol last;
};

struct Literal {
  std::string symbols;
  std::vector<Lexicon::Spelling> spelling;
};

/// Matches `head`, and then `tail`. A longer sequence is a chain of pairs.
struct Pair {
  RuleId head;
  RuleId tail;
};

struct Choice {
  std::vector<RuleId> options;
};

/// A choice among many options that start with literals, stored so that a shared prefix is read only once.
struct Trie {
  /// After `symbol`, reading goes on in `rule` at `place`, and then in `rest`. The first is either another node of this
  /// trie or the remainder of one literal.
  struct Edge {
    Symbol symbol;
    RuleId rule;
    int place;
    RuleId rest;
  };
  struct Node {
    std::vector<Edge> edges;  ///< Sorted by symbol. Several edges may have the same symbol.
    int distance = kNoWay;
    Token way_out = 0;
  };

  std::vector<Node> nodes;
};

struct Repeat {
  RuleId body;
  Count count;
};

/// A `Dfa` in which each edge's characters have become a rule for their bytes. It reads at most `most_moves`
/// characters.
struct DfaRule {
  struct Move {
    RuleId character;
    int target;
  };
  struct State {
    std::vector<Move> moves;
    int moves_left = kFarthest;  ///< The fewest moves to an accepting state.
    int distance = kFarthest;    ///< The tokens that those moves take.
  };

  std::vector<State> states;
  int most_moves;
};

/// A list of one or more values that all differ: an array's items, or an object's keys. `DistinctReader` reads it.
///
/// It is written as `value tail (separator space value tail)*`. A key's tail is its colon and its member's value.
struct Distinct {
  /// A rule for some of the values, and the tail that those have. No value belongs to two kinds.
  struct Kind {
    RuleId value;
    RuleId tail;
  };
  /// Gives every text by which the list's rules can write the same value as `text`, such as `1` and `1.0`.
  using Spellings = std::vector<std::string> (*)(std::string_view text);

  std::vector<Kind> kinds;
  Spellings spellings;
  RuleId separator;
  RuleId space;  ///< White space, which may be empty.
  Count count;

  // `Rules` fills in the rest.
  RuleId any_value = kNever;
  int supply = 0;        ///< At least this many different values exist.
  int value_tokens = 0;  ///< Bounds the next value's distance while the list is too short.
  int tail_tokens = 0;
  int separator_tokens = 0;

  /// Whether the list can reach an allowed length, if `done` earlier elements count towards it. Those are an object's
  /// declared members.
  [[nodiscard]] bool can_start_at(int done) const { return done < count.most && count.least - done <= supply; }
  /// The list's distance after `done` elements, if the next value takes `tokens`.
  [[nodiscard]] int distance(int done, int tokens) const;
};

using Rule = std::variant<Range, Literal, Pair, Choice, Trie, Repeat, DfaRule, std::shared_ptr<const Members>,
                          std::shared_ptr<const Distinct>>;

/// A grammar without cycles: each rule is made of earlier ones, and knows its distance.
///
/// `kNever` is the only rule that matches nothing, so any prefix that a rule accepts can be finished.
class Rules {
 public:
  /// Makes a rule that matches one character of the set.
  using Speller = std::function<RuleId(const CharSet&)>;

  explicit Rules(const Lexicon& lexicon);

  RuleId range(Symbol first, Symbol last);
  RuleId literal(std::string_view symbols);
  RuleId sequence(const std::vector<RuleId>& parts);
  RuleId choice(std::vector<RuleId> options);
  /// `body` must not match the empty text.
  RuleId repeat(RuleId body, const Count& count);
  /// Makes a `DfaRule`, or gives `kNever` if the DFA has no text of at most `most_characters`.
  RuleId machine(const Dfa& dfa, int most_characters, const Speller& spell);
  RuleId distinct(Distinct list);
  /// One or more members of an object. It fills in the plan's token counts and its supply.
  RuleId members(Members::Plan plan);
  /// The same, for an object whose undeclared keys must all differ. `others` takes the place of `plan.other`.
  RuleId members(Members::Plan plan, Distinct others);

  [[nodiscard]] const Rule& operator[](RuleId rule) const { return rules_[rule]; }
  /// The distance from a place in a rule: a literal's offset, a trie's node, a repeat's count or a DFA's state.
  [[nodiscard]] int distance(RuleId rule, int place = 0) const;

  [[nodiscard]] const Lexicon& lexicon() const { return *lexicon_; }
  /// The budget for compiling, which all of a request's constraints share.
  [[nodiscard]] Effort& effort() { return effort_; }

 private:
  RuleId add(Rule rule, std::int64_t distance);
  /// Fills in a list's figures, looking for up to `wanted` different values. The supply is 0 if no value exists.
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
