#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace fresco::grammar {

/// What grammars are written in: the bytes of UTF-8, and above them, where it has none, the markers.
using Symbol = std::uint8_t;

inline constexpr Symbol kLastByte = 0xF7;
inline constexpr std::string_view kQuote = "\xF8";
inline constexpr std::string_view kOpenCall = "\xF9";
inline constexpr std::string_view kCloseCall = "\xFA";
inline constexpr std::string_view kEnd = "\xFB";
inline constexpr std::string_view kOpenThought = "\xFC";
inline constexpr std::string_view kCloseThought = "\xFD";
/// Any other token that is not text. No grammar holds it.
inline constexpr std::string_view kForeign = "\xFE";

inline bool is_white_space(std::string_view symbols) {
  return symbols.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

/// A tokenizer's tokens as strings of symbols. Every symbol has a token of its own.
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

  /// The start of the shortest way to write the rest of a text.
  struct Spelling {
    Token token = 0;
    int tokens = 0;
  };

  /// It refers to the tokenizer's pieces.
  Lexicon(const Tokenizer& tokenizer, int vocabulary, const Markers& markers);

  [[nodiscard]] std::string_view symbols(Token token) const { return symbols_[token]; }
  /// For a single symbol.
  [[nodiscard]] Token token(std::string_view symbol) const { return tokens_.at(symbol); }
  /// For each offset in `text`, and for its end.
  [[nodiscard]] std::vector<Spelling> spell(std::string_view text) const;

 private:
  std::vector<std::string_view> symbols_;
  std::unordered_map<std::string_view, Token> tokens_;
};

}  // namespace fresco::grammar
