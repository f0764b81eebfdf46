#include "engine/admission.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/random.h"
#include "base/sampling_numbers.h"
#include "base/semaphore_guard.h"
#include "base/text.h"
#include "chat/prompt.h"
#include "chat/prompt_writer.h"

namespace fresco {
namespace {

/// An estimate of the memory that compiling a constraint allocates for each step of its `Effort`.
constexpr std::size_t kBytesPerCompileStep = 64;
/// A compilation that has taken this many steps waits its turn. Most schemas need far fewer.
constexpr std::size_t kHeavyCompileSteps = 50'000;

constexpr int kDefaultMinCanvasLength = 64;

/// The ORL fine-tunes are published with these settings.
GenerationConfig with_orl_settings(GenerationConfig generation) {
  generation.entropy_bound = 0.12F;
  generation.t_min = 0.5F;
  generation.t_max = 0.8F;
  return generation;
}

void check(const Sampling& sampling) {
  check_numbers(sampling);
  if (sampling.freeze_rows && sampling.sampler == Sampler::confidence_threshold) {
    fail(ErrorKind::invalid, "`freeze_rows` does not go with the confidence-threshold sampler; leave one of them out");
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

/// Adds the chat format's stop tokens, which some published configurations lack. Without them the model would go on to
/// write a call's result too.
Tokens all_stop_tokens(const Markers& markers, const Config& config) {
  Tokens stops = config.generation.stop_tokens;
  for (const Token marker : {markers.close_turn, markers.open_result}) {
    if (std::ranges::count(stops, marker) == 0) stops.push_back(marker);
  }
  return stops;
}

grammar::Lexicon::Markers grammar_markers(const Markers& markers, const Tokens& stops) {
  return {markers.quote, markers.open_call, markers.close_call, markers.open_channel, markers.close_channel, stops};
}

ReplyOptions reply_options(const Request& request, const grammar::Demands& demands) {
  ReplyOptions options{.starts_in_thought = demands.starts_in_thought,
                       .inline_thought = request.inline_thought && !request.constraint,
                       .tools = ToolNames(request.tools),
                       .unmarked_calls = !demands.grammar,
                       .parallel_calls = request.parallel_calls,
                       .stops = request.sampling.stop,
                       .drops_margin = demands.grammar && demands.grammar->has_margin,
                       .drops_unreadable_calls = demands.binds_reply()};
  // The guide does not see the calls that the parser recovers from behind a lost delimiter.
  if (demands.grammar) options.admits = std::bind_front(&grammar::ReplyGrammar::admits, demands.grammar);
  return options;
}

void require_room(const Job& job, int context_tokens) {
  const int needed = job.demands.least_tokens();
  if (needed <= job.plan.max_tokens) return;
  const std::string problem =
      fmt::format("a valid reply may need {}{} tokens", needed >= grammar::kFarthest ? "over " : "", needed);
  if (const auto room = context_tokens - std::ssize(job.prompt.tokens); needed > room) {
    fail(ErrorKind::too_long,
         "the maximum context length is {} tokens, the prompt leaves {}, and {}; shorten the prompt, or demand less",
         context_tokens, room, problem);
  }
  throw Error(ErrorKind::invalid, fmt::format("max_tokens is {}, and {}; raise it", job.plan.max_tokens, problem),
              "max_tokens");
}

/// Refuses what would let the reply end sooner than `min_tokens` and `ignore_eos` say.
void check_stop_rule(const Job& job, const Sampling& sampling) {
  if (!sampling.ignore_eos && sampling.min_tokens == 0) return;
  const char* field = sampling.ignore_eos ? "ignore_eos" : "min_tokens";
  if (job.demands.grammar || job.start.has_pins()) {
    throw Error(
        ErrorKind::invalid,
        fmt::format("{} cannot hold beside a constraint, strict or forced tools, or pinned rows; leave it out", field),
        field);
  }
  if (sampling.min_tokens > job.plan.max_tokens) {
    throw Error(ErrorKind::invalid,
                fmt::format("min_tokens is {}, and max_tokens or the context leaves {}; lower it", sampling.min_tokens,
                            job.plan.max_tokens),
                "min_tokens");
  }
}

/// Makes the first canvas long enough for the seed's rows, and refuses options that would have to overrule those rows.
void fit_seed(Job& job) {
  const int rows = static_cast<int>(job.start.rows().size());
  if (rows == 0) return;
  const char* name = job.start.has_gaps() ? "fill" : "a starting canvas";
  if (job.plan.autoregressive) fail(ErrorKind::invalid, "{} needs diffusion mode; leave one of them out", name);
  if (job.start.has_gaps()) {
    if (job.plan.max_tokens < rows) {
      fail(ErrorKind::invalid, "fill needs {} tokens, and max_tokens or the context leaves {}; raise that", rows,
           job.plan.max_tokens);
    }
    job.plan.max_tokens = rows;
    job.demands.thought_tokens.reset();
  }
  if (job.start.has_pins() && (job.demands.grammar || job.demands.thought_tokens)) {
    fail(ErrorKind::invalid,
         "{} cannot be held beside strict or forced tools, a constraint or a reasoning budget; leave those out", name);
  }
  job.plan.min_canvas_length = std::max(job.plan.min_canvas_length, rows);
  job.plan.follows_load = false;
}

std::vector<std::string> names_of(const std::vector<Adapter>& adapters) {
  std::vector<std::string> names(adapters.size());
  std::ranges::transform(adapters, names.begin(), &Adapter::name);
  return names;
}

int find_adapter(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  if (name.empty()) return kNoAdapter;
  fail(ErrorKind::invalid, "there is no adapter {:.100}; give the name of one that the engine has loaded",
       printable(name));
}

}  // namespace

bool keeps_own_canvas(const Sampling& sampling) {
  return sampling.seed || sampling.min_canvas_length || sampling.max_canvas_length || sampling.full_canvas ||
         sampling.debug_canvas;
}

SequencePlan plan_sequence(const Sampling& sampling, const Config& config, int room) {
  check(sampling);
  if (config.is_gemma4 && sampling.mode == Mode::diffusion) {
    throw Error(ErrorKind::invalid, "mode is diffusion, and Gemma 4 only writes left to right; leave it out", "mode");
  }
  const GenerationConfig generation =
      sampling.sampler == Sampler::orl ? with_orl_settings(config.generation) : config.generation;
  const float t_min = sampling.t_min.value_or(generation.t_min);
  const float t_max = sampling.t_max.value_or(generation.t_max);
  if ((sampling.t_min || sampling.t_max) && t_min > t_max) {
    throw Error(ErrorKind::invalid, fmt::format("t_min is {:g}, which is above t_max at {:g}; lower it", t_min, t_max),
                "t_min");
  }
  const bool autoregressive = config.is_gemma4 || sampling.mode == Mode::autoregressive;
  const int full = config.canvas_length;
  return {
      .max_tokens = std::min(sampling.max_tokens.value_or(room), room),
      .max_steps = sampling.max_denoising_steps.value_or(generation.max_denoising_steps),
      .min_canvas_length = sampling.full_canvas ? full : sampling.min_canvas_length.value_or(kDefaultMinCanvasLength),
      .max_canvas_length = sampling.full_canvas ? full : std::min(sampling.max_canvas_length.value_or(full), full),
      .t_min = t_min,
      .t_max = t_max,
      .vocabulary = config.vocabulary,
      .window = config.window,
      .autoregressive = autoregressive,
      .denoising = {.seed = sampling.seed ? *sampling.seed : random_seed(),
                    .temperature = sampling.temperature,
                    .entropy_bound = sampling.entropy_bound.value_or(generation.entropy_bound),
                    .threshold = sampling.threshold,
                    .stable_steps = sampling.stability_threshold.value_or(generation.stability_threshold),
                    .calm_entropy = sampling.confidence_threshold.value_or(generation.confidence_threshold),
                    .ranked_tokens = sampling.logprobs.value_or(0),
                    .sampler = sampling.sampler,
                    .debug_noise = sampling.debug_canvas,
                    .freezes = sampling.freeze_rows},
      .follows_load = !autoregressive && !keeps_own_canvas(sampling),
  };
}

Admission::Admission(const Tokenizer& tokenizer, const Config& config, const EngineOptions& options)
    : tokenizer_(tokenizer),
      config_(config),
      shares_prefix_(options.prefix_cache),
      adapter_names_(names_of(options.adapters)),
      stop_tokens_(all_stop_tokens(Markers(tokenizer), config)),
      reader_(tokenizer, config, options.image_tokens),
      lexicon_(tokenizer, config.vocabulary, grammar_markers(Markers(tokenizer), stop_tokens_)) {}

// Only a few large constraints are compiled at once. Otherwise many could fill the memory together, each half done, and
// all be refused.
std::shared_ptr<const grammar::ReplyGrammar> Admission::compile_constraints(const Request& request,
                                                                            MemoryLease& memory) const {
  std::optional<SemaphoreGuard> turn;
  return grammar::compile_reply(request, lexicon_, [&](std::size_t steps) {
    if (steps >= kHeavyCompileSteps && !turn) turn.emplace(heavy_compilers_);
    memory.grow_to((steps + grammar::Effort::kStepsPerReport) * kBytesPerCompileStep);
  });
}

Job Admission::admit(const Request& request, int context_tokens) const {
  const Sampling& sampling = request.sampling;
  if (request.constraint && !sampling.stop.empty()) {
    throw Error(ErrorKind::invalid, "stop strings would cut a constrained answer short; leave them out", "stop");
  }
  const int adapter = find_adapter(adapter_names_, request.adapter);
  Job job{.token_rule = token_rule(sampling, config_),
          .stops = {stop_tokens_, sampling.min_tokens, sampling.ignore_eos},
          .drafts = request.drafts,
          .count_experts = request.count_experts,
          .logprobs = sampling.logprobs,
          .ends_loops = sampling.end_loops && !sampling.ignore_eos,
          // A reply that is continued may well be complete already.
          .retries_empty_reply = !sampling.debug_canvas && !request.continue_reply,
          .memory = MemoryLease(request.memory)};
  job.demands.grammar = compile_constraints(request, job.memory);
  job.prompt = reader_.read(request, context_tokens, job.memory);
  job.prompt.adapter = adapter;
  const int prompt_tokens = static_cast<int>(job.prompt.tokens.size());
  if (prompt_tokens > context_tokens) refuse_long_prompt(context_tokens, fmt::format("{}", prompt_tokens));
  job.plan = plan_sequence(sampling, config_, context_tokens - prompt_tokens);
  job.plan.shares_prefix = shares_prefix_;

  const bool in_thought = ends_in_thought(tokenizer_, job.prompt.tokens);
  job.demands.starts_in_thought = in_thought;
  if (sampling.reasoning_budget) {
    const auto name_tokens = static_cast<int>(in_thought ? 0 : tokenizer_.encode(kThoughtName).size());
    job.demands.thought_tokens = std::min(*sampling.reasoning_budget, context_tokens) + name_tokens;
  }
  job.start = StartingCanvas(request, tokenizer_, job.plan.max_canvas_length);
  fit_seed(job);
  require_room(job, context_tokens);
  check_stop_rule(job, sampling);
  job.reply = reply_options(request, job.demands);
  return job;
}

}  // namespace fresco
