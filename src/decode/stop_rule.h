#pragma once

#include <algorithm>

#include "fresco/token.h"

namespace fresco {

/// Which tokens end a reply, and from when on.
struct StopRule {
  Tokens tokens;
  int min_tokens = 0;       ///< Nothing ends the reply within its first so many tokens.
  bool is_ignored = false;  ///< Whether the reply goes on past `tokens`.

  [[nodiscard]] bool stops_at(Token token) const { return !is_ignored && std::ranges::count(tokens, token) > 0; }
  /// In how many of the tokens after the first `written` a stop token must give way to another.
  [[nodiscard]] int early_tokens(int written) const { return is_ignored ? 0 : std::max(min_tokens - written, 0); }
};

}  // namespace fresco
