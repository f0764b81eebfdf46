#pragma once

#include <string_view>

#include "tokenizer/tokenizer.h"

namespace fresco {

inline constexpr std::string_view kOpenChannel = "<|channel>";
inline constexpr std::string_view kCloseChannel = "<channel|>";
/// The name of the thought channel. It follows `kOpenChannel`, as ordinary tokens.
inline constexpr std::string_view kThoughtName = "thought\n";

/// The chat format's special tokens, looked up by their text: checkpoints number them differently.
struct Markers {
  explicit Markers(const Tokenizer& tokenizer);

  Token bos;
  Token open_turn;
  Token close_turn;
  Token think;
  Token open_channel;
  Token close_channel;
  Token open_tool;
  Token close_tool;
  Token open_call;
  Token close_call;
  Token open_result;
  Token close_result;
  Token quote;
  Token image;
  Token open_image;
  Token close_image;
};

}  // namespace fresco
