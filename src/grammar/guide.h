#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "grammar/path_search.h"
#include "grammar/reply_grammar.h"

namespace fresco::grammar {

/// What a request requires of its reply: a grammar, a reasoning budget, both or neither.
struct Demands {
  std::shared_ptr<const ReplyGrammar> grammar;  ///< May be null.
  std::optional<int> thought_tokens;            ///< The most tokens that a thought may have between its markers.
  bool starts_in_thought = false;

  [[nodiscard]] bool binds_reply() const { return grammar && grammar->binds_reply(); }
  /// Returns a token budget within which a valid reply is sure to exist.
  [[nodiscard]] int least_tokens() const;
};

/// A block's tokens, changed where necessary to meet the demands.
struct Path {
  /// There are fewer tokens than canvas rows if the guide ended a thought or a call's head for the model. The model
  /// then has to write what follows anew.
  Tokens tokens;
  std::vector<bool> bound;  ///< For each token, whether the grammar constrained it.
  /// The first row that would have another token if the token budget were larger. From there on the path is hurried: it
  /// is fresco's way to end in time, and not what the model meant to write.
  std::optional<int> hurried_from;
};

/// Does constrained decoding for one reply: it turns each block's canvas into a valid continuation of the reply. The
/// thought, free text and the name of an unforced call keep the model's most likely tokens. The guide only searches
/// where a grammar applies.
class Guide {
 public:
  Guide(const Lexicon& lexicon, Demands demands);

  /// Returns the argmax as a path if it is valid without a search and leaves room to finish the reply.
  std::optional<Path> follow(std::span<const Token> argmax, int tokens_left);
  /// Searches the rows' top tokens for a valid path. There always is one if the reply's budget was at least
  /// `Demands::least_tokens`.
  Path repair(std::span<const RowOptions> rows, int tokens_left);

  // These two serve autoregressive mode. `allows` is always true for some token, and `take` turns such a token into a
  // path of one row.
  [[nodiscard]] bool allows(Token token, int tokens_left);
  Path take(Token token, int tokens_left);

  /// Moves on to the end of the latest path.
  void commit() { place_ = reached_; }
  /// Returns a number of tokens, counted from the last commit, within which the reply can surely be made valid.
  [[nodiscard]] int tokens_needed() const { return tokens_needed(place_); }

 private:
  enum class Part : std::uint8_t {
    opening,  // the start of a constrained reply, where a thought may open
    thought,
    text,            // an unconstrained answer
    bound,           // an answer or forced calls, constrained by the grammar's `reply`
    head,            // the `call:name` of a call that the model began
    arguments,       // the unconstrained arguments of such a call
    string,          // a string within unconstrained arguments
    held_arguments,  // arguments that are constrained by the grammar's `arguments`
    after_call,      // after a call that replaced a constrained answer; only more calls may follow
    done,
  };

  struct Place {
    Part part = Part::text;
    Automaton::State reply_state = Automaton::kStart;
    Automaton::State arguments_state = Automaton::kStart;
    int thought_tokens = 0;
    std::string head;
    bool has_answer = false;  // whether the bound part has had more than white space
    bool has_call = false;    // whether a call has taken the place of the answer
  };

  /// One walk over a canvas, and the path that it has made so far.
  struct Walk {
    std::span<const Token> argmax;
    std::span<const RowOptions> rows;  // if empty, the walk gives up where it would have to search
    int tokens_left;
    bool keeps_room;  // whether the room to finish is checked at every row, and not only at the end
    Path path;
    bool is_cut = false;

    [[nodiscard]] int row() const { return static_cast<int>(path.tokens.size()); }
    [[nodiscard]] int end() const { return std::min(static_cast<int>(argmax.size()), tokens_left); }
    [[nodiscard]] int room() const { return keeps_room ? tokens_left - row() : kUnbounded; }
    void add(Token token, bool bound);
    void cut_with(Token token);
    void hurry_from(int first_row);
  };

  std::optional<Path> trace(Walk walk);

  // Each of these adds tokens to the path, or moves on to another part. `advance`, `write_bound` and
  // `write_held_arguments` return false if they need a search and the walk has no `rows`.
  bool advance(Walk& walk);
  void open_reply(Walk& walk);
  void write_free(Walk& walk);
  bool write_bound(Walk& walk);
  void write_head(Walk& walk);
  void open_arguments(Walk& walk, std::size_t opener);
  void abandon_head(Walk& walk);
  bool write_held_arguments(Walk& walk);
  void write_after_call(Walk& walk);
  bool skip_to_call(Walk& walk);

  [[nodiscard]] std::string_view next_symbols(const Walk& walk) const;
  [[nodiscard]] bool may_call_instead(const Place& place) const;
  [[nodiscard]] int tokens_needed(const Place& place) const;
  void read_free(std::string_view symbols);

  const Lexicon* lexicon_;
  Demands demands_;
  std::unique_ptr<Automaton> reply_;      // null if the reply is unconstrained
  std::unique_ptr<Automaton> arguments_;  // null if no call's arguments are constrained
  Place place_;
  Place reached_;
};

}  // namespace fresco::grammar
