#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "grammar/dfa.h"
#include "grammar/lexicon.h"

namespace fresco::grammar {

using RuleId = int;

inline constexpr RuleId kNever = 0;
inline constexpr RuleId kEmpty = 1;

/// Distances stop growing here, far past any context.
inline constexpr int kFarthest = 1 << 28;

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

using Rule = std::variant<Range, Literal, Pair, Choice, Repeat, Machine>;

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

  [[nodiscard]] const Rule& operator[](RuleId rule) const { return rules_[rule]; }
  /// From a place in a rule: a literal's offset, a repeat's count or a machine's state.
  [[nodiscard]] int distance(RuleId rule, int place = 0) const;

  [[nodiscard]] const Lexicon& lexicon() const { return *lexicon_; }
  /// All that is compiled for these rules spends from it.
  [[nodiscard]] Effort& effort() { return effort_; }

 private:
  RuleId add(Rule rule, std::int64_t distance);

  const Lexicon* lexicon_;
  Effort effort_;
  std::vector<Rule> rules_;
  std::vector<int> distances_;
  std::unordered_map<std::string, RuleId> literals_;
};

}  // namespace fresco::grammar
