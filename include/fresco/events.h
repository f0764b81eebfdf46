#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "fresco/request.h"

namespace fresco {

/// The request has left the queue.
struct Started {
  int prompt_tokens = 0;
  int max_tokens = 0;  ///< The most tokens that the reply may have, once fitted to the context.
};

/// A forward pass has ended.
struct Progress {
  int prefilled_tokens = 0;
  int steps = 0;                       ///< Denoising steps so far, over all blocks.
  std::optional<double> step_seconds;  ///< The time of this pass, if it was a step.
};

/// The text of one canvas row, or of a few rows that make one character together.
struct DraftSpan {
  std::string text;      ///< Valid UTF-8.
  float confidence = 0;  ///< The row's top probability.
  bool settled = false;  ///< Whether the sampler keeps the row for the next step.
  bool thought = false;
};

/// What one denoising step made of each row of the canvas. The next draft replaces it.
struct Draft {
  int block = 0;
  int step = 0;
  Tokens canvas;  ///< The step's input.
  Tokens argmax;
  std::vector<float> top_logit;  ///< After the softcap, before any temperature.
  std::vector<float> entropy;    ///< In nats, after the temperature schedule.
  /// The text that the reply would gain if the block ended with this argmax. It is empty in autoregressive mode.
  std::vector<DraftSpan> spans;
  float schedule = 1;                     ///< The schedule's temperature at this step.
  std::vector<float> untempered_entropy;  ///< Only `Sampler::orl` computes it.
};

/// A finished canvas with all its rows, including those past a stop token or the token budget.
struct Block {
  int index = 0;
  Tokens tokens;
  int steps = 0;        ///< Denoising steps, including those of discarded attempts.
  int kept_tokens = 0;  ///< How many of `tokens` count towards the reply.
};

/// The logits of the labels of each `SeedRow` that has any. They come from the first block's last step, after the
/// softcap and before any temperature.
struct LabelLogits {
  std::vector<std::vector<float>> rows;
};

/// More of the model's thought, as valid UTF-8.
struct Reasoning {
  std::string text;
};

struct Candidate {
  Token token = 0;
  std::string bytes;  ///< May be part of a character.
  float logprob = 0;
};

/// The logprobs of one token and its alternatives, from the step that committed it, after the temperature schedule.
struct TokenOdds {
  Candidate chosen;
  std::vector<Candidate> top;  ///< The most likely first.
};

/// More of the answer, as valid UTF-8.
struct Text {
  std::string text;
  std::vector<TokenOdds> odds;  ///< The logprobs of the tokens that start in this text, if they were asked for.
};

enum class FinishReason : std::uint8_t {
  stop,
  length,  ///< The token budget cut the reply, or made a constrained reply end sooner than the model meant to.
  tool_calls,
  cancelled,
};

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;      ///< The prompt tokens that were found in the prefix cache.
  int completion_tokens = 0;  ///< Thought, answer and the stop token.
  int reasoning_tokens = 0;
  int blocks = 0;
  int canvas_tokens = 0;         ///< The canvas rows of all finished blocks.
  int steps = 0;                 ///< Denoising steps, including those of discarded attempts.
  std::int64_t work_tokens = 0;  ///< The canvas rows of all those steps.
  double prefill_seconds = 0;
  double generation_seconds = 0;  ///< The time spent on denoising steps and on committing blocks.
  double step_seconds = 0;
  /// How many experts a layer used, summed over the steps. It is only counted with `Request::count_experts`.
  double experts_touched = 0;
};

/// The last event of a request that did not fail.
struct Finished {
  FinishReason reason = FinishReason::stop;
  Usage usage;
  std::string stop_string;  ///< The stop string that ended the answer, if any did.
  bool looped = false;      ///< Whether the reason is `length` because the reply was stuck in a loop.
};

using Event = std::variant<Started, Progress, Draft, Block, LabelLogits, Reasoning, Text, ToolCall, Finished>;

/// A whole reply, gathered from a request's events.
struct Reply {
  std::string reasoning;
  std::string text;
  std::vector<TokenOdds> odds;
  std::vector<ToolCall> calls;
  LabelLogits labels;
  Finished finished;

  void add(const Event& event);
};

}  // namespace fresco
