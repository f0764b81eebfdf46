#include "grammar/lexicon.h"

#include <algorithm>

namespace fresco::grammar {
namespace {

using Kind = Tokenizer::Piece::Kind;

/// `spell` ignores longer tokens, which are too rare to be worth a lookup at every byte.
constexpr std::size_t kLongestSpelled = 16;

}  // namespace

Lexicon::Lexicon(const Tokenizer& tokenizer, int vocabulary, const Markers& markers)
    : symbols_(vocabulary, kForeign), tokens_(vocabulary) {
  for (Token token = 0; token < vocabulary; ++token) {
    const auto& [kind, bytes] = tokenizer.piece(token);
    if (kind == Kind::marker || bytes.empty()) continue;
    if (static_cast<Symbol>(bytes.front()) <= kLastByte) symbols_[token] = bytes;
  }
  symbols_[markers.quote] = kQuote;
  symbols_[markers.open_call] = kOpenCall;
  symbols_[markers.close_call] = kCloseCall;
  symbols_[markers.open_thought] = kOpenThought;
  symbols_[markers.close_thought] = kCloseThought;
  for (const Token stop : markers.stops) symbols_[stop] = kEnd;
  // A character may have both a text token and a byte-fallback token. The model has seldom seen the second, so text
  // tokens are entered first, and win.
  for (const bool enter_bytes : {false, true}) {
    for (Token token = 0; token < vocabulary; ++token) {
      const bool is_byte = tokenizer.piece(token).kind == Kind::byte;
      if (is_byte == enter_bytes) tokens_.emplace(symbols_[token], token);
    }
  }
}

// Dynamic programming, from the end of the text to its start.
std::vector<Lexicon::Spelling> Lexicon::spell(std::string_view text) const {
  std::vector<Spelling> rest(text.size() + 1);
  for (std::size_t offset = text.size(); offset-- > 0;) {
    Spelling& best = rest[offset];
    best = {token(text.substr(offset, 1)), rest[offset + 1].tokens + 1};
    for (std::size_t length = 2; length <= std::min(kLongestSpelled, text.size() - offset); ++length) {
      if (rest[offset + length].tokens >= best.tokens) continue;
      const auto found = tokens_.find(text.substr(offset, length));
      if (found != tokens_.end()) best = {found->second, rest[offset + length].tokens + 1};
    }
  }
  return rest;
}

}  // namespace fresco::grammar
