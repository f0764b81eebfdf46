#include "engine/admission.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "chat/prompt.h"

namespace fresco {
namespace {

/// All of a request's text.
std::vector<std::string_view> texts_of(const Request& request) {
  std::vector<std::string_view> texts;
  if (const auto* raw = std::get_if<std::string>(&request.prompt)) texts.emplace_back(*raw);
  if (const auto* messages = std::get_if<std::vector<Message>>(&request.prompt)) {
    for (const Message& message : *messages) {
      texts.emplace_back(message.reasoning);
      std::visit(
          Overloaded{[&](const std::string& whole) { texts.emplace_back(whole); },
                     [&](const auto& parts) { texts.insert(texts.end(), parts.begin(), parts.end()); }},
          message.content);
    }
  }
  return texts;
}

/// Encoding takes memory in proportion to the text, so text that cannot possibly fit is refused unread.
void refuse_oversized_text(const Request& request, const Tokenizer& tokenizer, int context_tokens) {
  std::size_t bytes = 0;
  for (const std::string_view text : texts_of(request)) bytes += text.size();
  if (bytes > context_tokens * tokenizer.longest_piece_bytes()) {
    fail(ErrorKind::too_long,
         "the prompt has {} bytes, far more than a context of {} tokens holds; shorten it, or raise the "
         "context size",
         bytes, context_tokens);
  }
}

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
}

std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace

Tokens render_prompt(const Request& request, const Tokenizer& tokenizer, const Config& config) {
  for (const std::string_view text : texts_of(request)) require_utf8(text, "the prompt");
  return std::visit(
      Overloaded{[&](const std::vector<Message>& messages) {
                   if (messages.empty())
                     fail(ErrorKind::invalid, "the conversation is empty; give at least one message");
                   return render_chat(tokenizer, messages, {.thinking = request.thinking});
                 },
                 [&](const std::string& text) { return render_raw(tokenizer, text); },
                 [&](const Tokens& tokens) {
                   if (tokens.empty())
                     fail(ErrorKind::invalid, "the prompt is empty; give at least one token");
                   for (const Token token : tokens) {
                     if (token < 0 || token >= config.vocabulary) {
                       fail(ErrorKind::invalid, "the prompt holds the id {}; give ids from 0 to {}", token,
                            config.vocabulary - 1);
                     }
                   }
                   return tokens;
                 }},
      request.prompt);
}

SequencePlan plan_sequence(const Sampling& sampling, const Config& config, int room) {
  check(sampling);
  const GenerationConfig& generation = config.generation;
  const int full = config.canvas_length;
  return {
      .max_tokens = std::min(sampling.max_tokens.value_or(room), room),
      .max_steps = sampling.max_denoising_steps.value_or(generation.max_denoising_steps),
      .min_canvas_length = sampling.full_canvas ? full : sampling.min_canvas_length,
      .max_canvas_length =
          sampling.full_canvas ? full : std::min(sampling.max_canvas_length.value_or(full), full),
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
                    .sampler = sampling.sampler,
                    .debug_noise = sampling.debug_canvas},
  };
}

Job admit(const Request& request, const Tokenizer& tokenizer, const Config& config, int context_tokens) {
  refuse_oversized_text(request, tokenizer, context_tokens);
  Tokens prompt = render_prompt(request, tokenizer, config);
  if (std::ssize(prompt) > context_tokens) {
    fail(ErrorKind::too_long,
         "the prompt has {} tokens, and the context holds {}; shorten it, or raise the context size",
         prompt.size(), context_tokens);
  }
  const SequencePlan plan =
      plan_sequence(request.sampling, config, context_tokens - static_cast<int>(prompt.size()));
  return {std::move(prompt), plan, config.generation.stop_tokens, request.drafts};
}

}  // namespace fresco
