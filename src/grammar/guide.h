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

  [[nodiscard]] bool binds_reply() const { return grammar && grammar->binds_reply; }
  /// A budget that a reply surely fits.
  [[nodiscard]] int least_tokens() const;
};

/// A block as the demands allow it.
struct Path {
  Tokens tokens;            ///< Fewer than the canvas has rows if the thought was closed for the model, which then
                            ///< has to write what follows anew.
  std::vector<bool> bound;  ///< For each of them, whether the grammar had a say.
};

/// Follows one reply from block to block, and turns each canvas into a valid continuation of it. Thought and free text
/// are the model's most likely tokens; only where a grammar binds is there a search.
class Guide {
 public:
  Guide(const Lexicon& lexicon, Demands demands);

  /// The argmax itself, if it is valid and leaves room to finish.
  std::optional<Path> follow(std::span<const Token> argmax, int tokens_left);
  /// Always a path, provided that the reply's budget was at least `Demands::least_tokens`.
  Path repair(std::span<const RowOptions> rows, int tokens_left);

  // For a reply that comes token by token. Some token is always allowed, and `take` makes one into a path: itself, or
  // the end of the thought.
  [[nodiscard]] bool allows(Token token, int tokens_left);
  Token take(Token token, int tokens_left);

  /// Moves on to the end of the latest path.
  void commit() { place_ = reached_; }

 private:
  enum class Part : std::uint8_t { opening, thought, text, arguments, string, bound, done };

  struct Place {
    Part part = Part::text;
    Automaton::State state = Automaton::kStart;
    int thought_tokens = 0;
  };

  /// With no `rows`, it gives up where it would have to search.
  std::optional<Path> trace(std::span<const Token> argmax, std::span<const RowOptions> rows, int tokens_left,
                            bool keeps_room);
  [[nodiscard]] bool must_close_thought(std::string_view next, int tokens_left) const;
  void read_free(std::string_view symbols);
  void read_bound(const Route& route, Path& path);
  /// How many more tokens the demands need from here.
  [[nodiscard]] int tokens_needed(const Place& place) const;

  const Lexicon* lexicon_;
  Demands demands_;
  std::unique_ptr<Automaton> automaton_;  // null without a grammar
  Place place_;
  Place reached_;
};

}  // namespace fresco::grammar
