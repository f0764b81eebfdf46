#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace fresco {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

enum class Role : std::uint8_t { system, developer, user, assistant };

/// One turn of a conversation. Its text is UTF-8 and stays text: a marker in it is no special token.
struct Message {
  Role role = Role::user;
  std::variant<std::string, std::vector<std::string>> content;  ///< Whole, or in parts.
  std::string reasoning;  ///< An assistant's thought. The model sees it only after the last user message.
};

/// How a denoising step chooses the rows that keep their token.
enum class Sampler : std::uint8_t {
  entropy_bound,         ///< The surest rows, within the checkpoint's entropy budget; afresh each step.
  confidence_threshold,  ///< Rows whose top probability reaches `threshold`; for the rest of the block.
};

struct Sampling {
  std::optional<int> max_tokens;      ///< Unset or too large: to the end of the context.
  float temperature = 1;              ///< 1 is the model's own behaviour; 0 takes the argmax.
  std::optional<std::uint64_t> seed;  ///< Unset: random.

  std::optional<int> max_denoising_steps;  ///< Per block. Unset: the checkpoint's.
  Sampler sampler = Sampler::entropy_bound;
  float threshold = 0.9F;                ///< For `confidence_threshold`; from 0 to 1.
  int min_canvas_length = 64;            ///< The least that a canvas shrinks to when few tokens are left.
  std::optional<int> max_canvas_length;  ///< Unset or too large: the checkpoint's.
  bool full_canvas = false;              ///< Always use the checkpoint's canvas length.
  bool debug_canvas = false;             ///< Fixed noise in place of random, to compare with other engines.
};

struct Request {
  /// A conversation; or raw text, whose markers are special tokens and which gets `<bos>` if it has none;
  /// or ids, used as they are.
  std::variant<std::vector<Message>, std::string, Tokens> prompt;
  bool thinking = true;  ///< Whether a conversation asks the model to think first.
  bool drafts = false;   ///< Whether each step is reported as a `Draft`.
  Sampling sampling;
};

}  // namespace fresco
