#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "grammar/path_search.h"
#include "grammar/reply_grammar.h"

namespace fresco::grammar {

struct Demands {
  std::shared_ptr<const ReplyGrammar> grammar;  ///< May be null.
  std::optional<int> thought_tokens;            ///< The most, between its markers.
  bool starts_in_thought = false;

  [[nodiscard]] bool binds_reply() const { return grammar && grammar->binds_reply(); }
  /// A budget that a reply surely fits.
  [[nodiscard]] int least_tokens() const;
};

/// A block as the demands allow it.
struct Path {
  /// Fewer than the canvas has rows if the guide ended a thought or a call's head for the model, which then has to
  /// write what follows anew.
  Tokens tokens;
  std::vector<bool> bound;  ///< For each of them, whether the grammar had a say.
  /// The first row that would have another token if the budget were larger. From there on, the path is fresco's way to
  /// end in time, and not what the model meant to write.
  std::optional<int> hurried_from;
};

/// Follows one reply from block to block, and turns each canvas into a valid continuation of it. Thought, free text
/// and the name of a call that was not forced are the model's most likely tokens. Only where a grammar binds is there
/// a search.
class Guide {
 public:
  Guide(const Lexicon& lexicon, Demands demands);

  /// The argmax, if it needs no search to be valid, and leaves room to finish.
  std::optional<Path> follow(std::span<const Token> argmax, int tokens_left);
  /// Always a path, provided that the reply's budget was at least `Demands::least_tokens`.
  Path repair(std::span<const RowOptions> rows, int tokens_left);

  // For a reply that comes token by token. Some token is always allowed, and `take` makes one into a path of one row.
  [[nodiscard]] bool allows(Token token, int tokens_left);
  Path take(Token token, int tokens_left);

  /// Moves on to the end of the latest path.
  void commit() { place_ = reached_; }
  /// A number of tokens in which the reply can surely be made valid, from the last commit on.
  [[nodiscard]] int tokens_needed() const { return tokens_needed(place_); }

 private:
  enum class Part : std::uint8_t {
    opening,  // of a bound reply, which may start with a thought
    thought,
    text,            // a free answer
    bound,           // the grammar's `reply`
    head,            // of a call that the model began: `call:name`
    arguments,       // of such a call, if they are free...
    string,          // ...and a string among them
    held_arguments,  // the grammar's `arguments`
    after_call,      // in place of an answer in a format, where only more calls may follow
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
    std::span<const RowOptions> rows;  // with none, the walk gives up where it would have to search
    int tokens_left;
    bool keeps_room;  // whether it leaves room to finish at every row, or is only judged by its end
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

  // Each of these adds tokens to the path, or moves on to another part. Those that return false would have to search.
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
  std::unique_ptr<Automaton> reply_;      // null if the reply is free
  std::unique_ptr<Automaton> arguments_;  // null if all arguments are
  Place place_;
  Place reached_;
};

}  // namespace fresco::grammar
