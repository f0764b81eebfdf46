#include "engine/admission.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "chat/prompt.h"
#include "chat/prompt_writer.h"

namespace fresco {
namespace {

void require_positive(std::string_view name, std::optional<int> value) {
  if (value && *value < 1) fail(ErrorKind::invalid, "{} is {}; give 1 or more", name, *value);
}

void check(const Sampling& sampling) {
  require_positive("max_tokens", sampling.max_tokens);
  require_positive("max_denoising_steps", sampling.max_denoising_steps);
  require_positive("min_canvas_length", sampling.min_canvas_length);
  require_positive("max_canvas_length", sampling.max_canvas_length);
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    fail(ErrorKind::invalid, "temperature is {}; give a finite number, 0 or more", sampling.temperature);
  }
  if (std::isnan(sampling.threshold) || sampling.threshold < 0 || sampling.threshold > 1) {
    fail(ErrorKind::invalid, "threshold is {}; give a number from 0 to 1", sampling.threshold);
  }
  if (const int count = sampling.logprobs.value_or(0); count < 0 || count > kMaxAlternatives) {
    fail(ErrorKind::invalid, "logprobs is {}; give 0 to {}", count, kMaxAlternatives);
  }
  if (sampling.stop.size() > kMaxStopStrings) {
    fail(ErrorKind::invalid, "there are {} stop strings; give at most {}", sampling.stop.size(), kMaxStopStrings);
  }
  for (const std::string& stop : sampling.stop) {
    require_utf8(stop, "a stop string");
    if (stop.empty() || stop.size() > kMaxStopBytes) {
      fail(ErrorKind::invalid, "a stop string has {} bytes; give 1 to {}", stop.size(), kMaxStopBytes);
    }
  }
}

}  // namespace

SequencePlan plan_sequence(const Sampling& sampling, const Config& config, int room) {
  check(sampling);
  const GenerationConfig& generation = config.generation;
  const int full = config.canvas_length;
  return {
      .max_tokens = std::min(sampling.max_tokens.value_or(room), room),
      .max_steps = sampling.max_denoising_steps.value_or(generation.max_denoising_steps),
      .min_canvas_length = sampling.full_canvas ? full : sampling.min_canvas_length,
      .max_canvas_length = sampling.full_canvas ? full : std::min(sampling.max_canvas_length.value_or(full), full),
      .t_min = generation.t_min,
      .t_max = generation.t_max,
      .vocabulary = config.vocabulary,
      .window = config.window,
      .denoising = {.seed = sampling.seed ? *sampling.seed : random_seed(),
                    .temperature = sampling.temperature,
                    .entropy_bound = generation.entropy_bound,
                    .threshold = sampling.threshold,
                    .stable_steps = generation.stability_threshold,
                    .calm_entropy = generation.confidence_threshold,
                    .ranked_tokens = sampling.logprobs.value_or(0),
                    .sampler = sampling.sampler,
                    .debug_noise = sampling.debug_canvas},
  };
}

Job admit(const Request& request, const PromptReader& reader, const Config& config, int context_tokens) {
  Job job{.prompt = reader.read(request, context_tokens),
          .stop_tokens = config.generation.stop_tokens,
          .drafts = request.drafts,
          .logprobs = request.sampling.logprobs.has_value()};
  const int prompt_tokens = static_cast<int>(job.prompt.tokens.size());
  if (prompt_tokens > context_tokens) refuse_long_prompt(context_tokens, fmt::format("{}", prompt_tokens));
  job.plan = plan_sequence(request.sampling, config, context_tokens - prompt_tokens);
  job.reply = {.starts_in_thought = ends_in_thought(reader.tokenizer(), job.prompt.tokens),
               .inline_thought = request.inline_thought,
               .parallel_calls = request.parallel_calls,
               .stops = request.sampling.stop};
  for (const Tool& tool : request.tools) job.reply.tools.push_back(tool.name);
  return job;
}

}  // namespace fresco
