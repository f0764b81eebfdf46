#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace fresco {

enum class Mode : std::uint8_t {
  diffusion,       ///< A canvas of tokens at a time.
  autoregressive,  ///< Left to right, which is slower.
};

/// How a denoising step chooses the rows that keep their token.
enum class Sampler : std::uint8_t {
  /// Keeps the most confident rows, within the checkpoint's entropy budget. Each step chooses them afresh.
  entropy_bound,
  confidence_threshold,  ///< Keeps the rows whose top probability reaches `threshold`, for the rest of the block.
  /// The sampler of the ORL fine-tunes. It is `entropy_bound`, but the temperature falls with the canvas's entropy.
  orl,
};

inline constexpr int kMaxAlternatives = 20;
inline constexpr int kMaxStopStrings = 64;
inline constexpr int kMaxStopBytes = 1024;
inline constexpr float kMinRepetitionPenalty = 0.01F;
inline constexpr float kMaxRepetitionPenalty = 100;
inline constexpr float kMaxPenalty = 2;        ///< The largest magnitude of the presence and frequency penalties.
inline constexpr float kMinSchedule = 0.001F;  ///< The least `t_max`.
/// A reply is stuck in a loop once this many of its tokens repeat exactly, with a period of at most `kMaxLoopPeriod`.
inline constexpr int kLoopTokens = 2048;
inline constexpr int kMaxLoopPeriod = 64;

struct Sampling {
  std::optional<Mode> mode;           ///< Unset: diffusion, unless the checkpoint is Gemma 4.
  std::optional<int> max_tokens;      ///< Unset or too large: to the end of the context.
  float temperature = 1;              ///< 1 is the model's own behaviour; 0 takes the argmax.
  std::optional<std::uint64_t> seed;  ///< Unset: random.
  /// The answer ends before the first of these strings. They do not apply to thoughts or tool calls.
  std::vector<std::string> stop;
  std::optional<int> logprobs;          ///< If set, the answer's tokens come with this many alternatives each.
  std::optional<int> reasoning_budget;  ///< If set, the thought is closed after this many tokens.
  bool ignore_eos = false;              ///< Whether the reply goes on past stop tokens, as benchmarks ask.
  int min_tokens = 0;                   ///< Until the reply has this many tokens, a stop token gives way to another.

  // Only in autoregressive mode.
  std::optional<int> top_k;    ///< 0 keeps all. Unset: the checkpoint's.
  std::optional<float> top_p;  ///< Unset: the checkpoint's.
  float min_p = 0;
  float repetition_penalty = 1;  ///< Divides the logits of the prompt's and the reply's tokens.
  float presence_penalty = 0;    ///< Subtracted once from the logit of each token in the reply.
  float frequency_penalty = 0;   ///< Subtracted from a token's logit each time that it is in the reply.

  // Only in diffusion mode.
  std::optional<int> max_denoising_steps;  ///< Per block. Unset: the checkpoint's.
  Sampler sampler = Sampler::entropy_bound;
  float threshold = 0.9F;                ///< For `confidence_threshold`; from 0 to 1.
  std::optional<int> min_canvas_length;  ///< The fewest rows of a canvas when few tokens are left. Unset: 64.
  std::optional<int> max_canvas_length;  ///< Unset or too large: the checkpoint's.
  bool full_canvas = false;              ///< Always use the checkpoint's canvas length.
  bool debug_canvas = false;             ///< Fixed noise in place of random, to compare with other engines.
  /// An accepted row keeps its argmax for the rest of the block, which ends when all rows are accepted. This is for
  /// short canvases, which the usual rule rarely ends.
  bool freeze_rows = false;

  // Also only in diffusion mode. Unset: the checkpoint's, but `Sampler::orl` has its own values for the first three.
  std::optional<float> entropy_bound;         ///< The most entropy, in nats, that one step accepts.
  std::optional<float> t_min;                 ///< The temperature that a block's schedule falls towards.
  std::optional<float> t_max;                 ///< The temperature of a block's first step.
  std::optional<int> stability_threshold;     ///< A block may end once its argmax has held for this many steps,
  std::optional<float> confidence_threshold;  ///< and its mean entropy is below this.

  /// Whether a reply that repeats a few tokens for `kLoopTokens` ends, as if its budget were spent.
  bool end_loops = true;
};

/// A numeric field of `Sampling`, and the range of its values.
struct SamplingNumber {
  static constexpr double kNoLimit = std::numeric_limits<int>::max();

  std::string_view name;
  std::variant<int Sampling::*, std::optional<int> Sampling::*, float Sampling::*, std::optional<float> Sampling::*>
      member;
  double least = 0;
  double most = kNoLimit;
};

/// The engine, the command line and the server all take their ranges from here.
inline constexpr auto kSamplingNumbers = std::to_array<SamplingNumber>({
    {"max_tokens", &Sampling::max_tokens, 1},
    {"temperature", &Sampling::temperature, 0, 100},
    {"logprobs", &Sampling::logprobs, 0, kMaxAlternatives},
    {"reasoning_budget", &Sampling::reasoning_budget, 0},
    {"min_tokens", &Sampling::min_tokens, 0},
    {"top_k", &Sampling::top_k, 0},
    {"top_p", &Sampling::top_p, 0, 1},
    {"min_p", &Sampling::min_p, 0, 1},
    {"repetition_penalty", &Sampling::repetition_penalty, kMinRepetitionPenalty, kMaxRepetitionPenalty},
    {"presence_penalty", &Sampling::presence_penalty, -kMaxPenalty, kMaxPenalty},
    {"frequency_penalty", &Sampling::frequency_penalty, -kMaxPenalty, kMaxPenalty},
    {"max_denoising_steps", &Sampling::max_denoising_steps, 1},
    {"threshold", &Sampling::threshold, 0, 1},
    {"min_canvas_length", &Sampling::min_canvas_length, 1},
    {"max_canvas_length", &Sampling::max_canvas_length, 1},
    {"entropy_bound", &Sampling::entropy_bound, 0, 1e6},
    {"t_min", &Sampling::t_min, 0, 100},
    {"t_max", &Sampling::t_max, kMinSchedule, 100},
    {"stability_threshold", &Sampling::stability_threshold, 0},
    {"confidence_threshold", &Sampling::confidence_threshold, 0, 1e6},
});

}  // namespace fresco
