#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace fresco::grammar {

/// Grammars are written over symbols. A symbol is a byte of UTF-8, or stands for one of the model's special tokens.
/// Those use the values above `kLastByte`, which UTF-8 never has.
using Symbol = std::uint8_t;

inline constexpr Symbol kLastByte = 0xF7;
inline constexpr std::string_view kQuote = "\xF8";
inline constexpr std::string_view kOpenCall = "\xF9";
inline constexpr std::string_view kCloseCall = "\xFA";
inline constexpr std::string_view kEnd = "\xFB";
inline constexpr std::string_view kOpenThought = "\xFC";
inline constexpr std::string_view kCloseThought = "\xFD";
/// Stands for every other special token. No grammar accepts it.
inline constexpr std::string_view kForeign = "\xFE";

inline bool is_white_space(std::string_view symbols) {
  return symbols.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

/// The vocabulary, with each token as a string of symbols. Every single symbol has a token of its own.
class Lexicon {
 public:
  struct Markers {
    Token quote;
    Token open_call;
    Token close_call;
    Token open_thought;
    Token close_thought;
    Tokens stops;  ///< At least one.
  };

  /// The shortest way to write a text in tokens: its first token, and how many tokens it has.
  struct Spelling {
    Token token = 0;
    int tokens = 0;
  };

  /// The tokenizer must outlive the lexicon.
  Lexicon(const Tokenizer& tokenizer, int vocabulary, const Markers& markers);

  [[nodiscard]] std::string_view symbols(Token token) const { return symbols_[token]; }
  /// The token that consists of this one symbol.
  [[nodiscard]] Token token(std::string_view symbol) const { return tokens_.at(symbol); }
  /// For each offset in `text`, its end included, the shortest spelling of the text from there on.
  [[nodiscard]] std::vector<Spelling> spell(std::string_view text) const;

 private:
  std::vector<std::string_view> symbols_;
  std::unordered_map<std::string_view, Token> tokens_;
};

}  // namespace fresco::grammar
