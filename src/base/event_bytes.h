#pragma once

#include <cstddef>
#include <span>
#include <variant>

#include "base/overloaded.h"
#include "fresco/events.h"

namespace fresco {

inline std::size_t odds_bytes(std::span<const TokenOdds> tokens) {
  std::size_t bytes = tokens.size_bytes();
  for (const TokenOdds& odds : tokens) bytes += odds.top.capacity() * sizeof(Candidate);
  return bytes;
}

/// About how much memory an event holds.
inline std::size_t event_bytes(const Event& event) {
  constexpr std::size_t kDraftRowBytes = 2 * sizeof(Token) + 2 * sizeof(float) + sizeof(DraftSpan);
  const Overloaded contents{[](const Draft& draft) { return draft.canvas.size() * kDraftRowBytes; },
                            [](const Block& block) { return block.tokens.size() * sizeof(Token); },
                            [](const Reasoning& more) { return more.text.size(); },
                            [](const Text& more) { return more.text.size() + odds_bytes(more.odds); },
                            [](const ToolCall& call) { return call.name.size() + call.arguments.size(); },
                            [](const auto& /*counts*/) { return std::size_t{0}; }};
  return sizeof(Event) + std::visit(contents, event);
}

}  // namespace fresco
