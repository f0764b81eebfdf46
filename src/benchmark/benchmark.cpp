#include "benchmark/benchmark.h"

#include <algorithm>
#include <list>
#include <map>

#include "base/error.h"
#include "base/host.h"
#include "base/statistics.h"
#include "base/stopwatch.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/synthetic.h"
#include "engine/admission.h"
#include "image/resize.h"
#include "runtime/devices.h"
#include "runtime/runner.h"

namespace fresco {
namespace {

/// Prefill, commit and the profile are each measured this often, after one untimed run that records their graphs.
constexpr int kRounds = 3;

/// How many new tokens an agent's turn adds to its history, when the prefix cache is measured.
constexpr int kTurnTokens = 200;

/// Runs passes until all tokens of these sequences are in the KV cache, and returns the milliseconds.
double prefill(Runner& runner, std::span<Sequence* const> sequences) {
  const Stopwatch watch;
  while (std::ranges::any_of(sequences, &Sequence::has_uncached_tokens)) runner.advance(sequences);
  return watch.milliseconds();
}

/// Runs one pass. If it is given a vector, the pass is profiled into it.
using Pass = std::function<void(std::vector<KernelTime>*)>;

/// What is done before a pass, outside its time.
using Preparation = std::function<void()>;

/// The milliseconds of each round. An untimed run records the graph first.
std::vector<double> time_rounds(const Pass& pass, int rounds, const Preparation& prepare = [] {}) {
  pass(nullptr);
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) {
    prepare();
    const Stopwatch watch;
    pass(nullptr);
    times.push_back(watch.milliseconds());
  }
  return times;
}

std::vector<KernelTotal> profile(const Pass& pass) {
  std::map<std::string, std::vector<double>> totals;
  std::map<std::string, int> calls;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<KernelTime> times;
    pass(&times);
    calls.clear();
    for (const auto& [name, milliseconds] : times) {
      totals[name].resize(kRounds);
      totals[name][round] += milliseconds;
      calls[name] += 1;
    }
  }
  std::vector<KernelTotal> kernels;
  kernels.reserve(totals.size());
  for (const auto& [name, rounds] : totals) kernels.push_back({name, calls[name], median(rounds)});
  std::ranges::sort(kernels, std::greater{}, &KernelTotal::milliseconds);
  return kernels;
}

/// What `measure_steps` runs in all: one step that records the graph, the timed steps, and the profiled ones.
int steps_taken(int timed_steps) { return 1 + timed_steps + kRounds; }

struct Steps {
  int count;
  Preparation prepare = [] {};
};

void measure_steps(Runner& runner, const Pass& step, const Steps& steps, BenchReport& report) {
  std::optional<std::size_t> fetched_before;
  const std::vector<double> times = time_rounds(step, steps.count, [&] {
    if (!fetched_before) fetched_before = runner.backend().fetched_bytes();
    steps.prepare();
  });
  report.step_ms = median(times);
  report.fastest_step_ms = std::ranges::min(times);
  report.slowest_step_ms = std::ranges::max(times);
  report.fetched_bytes = (runner.backend().fetched_bytes() - fetched_before.value_or(0)) / steps.count;
  report.experts = runner.expert_counts();
  report.kernels = profile([&](std::vector<KernelTime>* kernels) {
    steps.prepare();
    step(kernels);
  });
}

Tokens random_tokens(int count, int vocabulary, std::uint64_t seed = 0) {
  Tokens tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = static_cast<Token>(scramble(scramble(seed) + i) % vocabulary);
  return tokens;
}

/// If an adapter is loaded, every prompt takes it.
Prompt random_prompt(const Runner& runner, const Config& config, int tokens, std::uint64_t seed = 0) {
  return {.tokens = random_tokens(tokens, config.vocabulary, seed),
          .adapter = runner.plan().weights.lora_rank > 0 ? 0 : kNoAdapter};
}

/// Starts a sequence in each slot, and prefills them one after the other. Returns the sequences, which `owned` keeps,
/// and the milliseconds of each prefill.
std::pair<std::vector<Sequence*>, std::vector<double>> prefill_prompts(Runner& runner, const Config& config,
                                                                       const SequencePlan& plan,
                                                                       const BenchReport& report,
                                                                       std::list<Sequence>& owned) {
  std::vector<Sequence*> sequences;
  std::vector<double> times;
  for (int slot = 0; slot < report.parallel; ++slot) {
    Prompt prompt = random_prompt(runner, config, report.prompt_tokens, slot);
    sequences.push_back(&owned.emplace_back(std::move(prompt), plan, slot, runner.pools()));
    times.push_back(prefill(runner, {&sequences.back(), 1}));
  }
  return {sequences, times};
}

/// Steps go on whether or not the canvas settles, so that every run does the same work.
void measure_diffusion(Runner& runner, const Config& config, const Steps& steps, BenchReport& report) {
  const Sampling sampling{
      .seed = 0, .max_denoising_steps = steps_taken(steps.count), .max_canvas_length = report.canvas};
  const SequencePlan plan = plan_sequence(sampling, config, 2 * report.canvas);
  std::vector<double> prefills;
  std::vector<double> commits;
  for (int round = 0; round <= kRounds; ++round) {
    std::list<Sequence> owned;
    const auto [sequences, times] = prefill_prompts(runner, config, plan, report, owned);
    if (round > 0) std::ranges::copy(times, std::back_inserter(prefills));
    const Pass step = [&](std::vector<KernelTime>* kernels) { runner.advance(sequences, kernels); };
    if (round == kRounds) measure_steps(runner, step, steps, report);
    for (Sequence& sequence : owned) sequence.commit(random_tokens(report.canvas, config.vocabulary));
    const double milliseconds = prefill(runner, sequences);
    if (round > 0) commits.push_back(milliseconds);
  }
  report.prefill_ms = median(prefills);
  report.first_step_ms = median(commits);
}

/// A step includes sampling its token on the host, with the checkpoint's own settings.
void measure_autoregressive(Runner& runner, const Config& config, const Steps& steps, BenchReport& report) {
  std::list<Sequence> owned;
  const SequencePlan plan = plan_sequence({.mode = Mode::autoregressive}, config, steps_taken(steps.count));
  std::vector<Sequence*> sequences;
  std::vector<double> prefills;
  for (int round = 0; round <= kRounds; ++round) {
    owned.clear();
    std::vector<double> times;
    std::tie(sequences, times) = prefill_prompts(runner, config, plan, report, owned);
    if (round > 0) std::ranges::copy(times, std::back_inserter(prefills));  // the first records the graphs
  }
  report.prefill_ms = median(prefills);
  const TokenRule rule = token_rule({}, config);
  cpu::LogitRow row;
  const Pass step = [&](std::vector<KernelTime>* kernels) {
    auto sequence = sequences.begin();
    for (const std::optional<Step>& outcome : runner.advance(sequences, kernels)) {
      if (!outcome) throw std::logic_error("a sequence took no step");
      row.load(outcome->logits, rule.softcap);
      const Token token = row.draw(rule.draw, draw_point(outcome->rule(), 0));
      (*sequence)->commit(std::array{token});
      ++sequence;
    }
  };
  measure_steps(runner, step, steps, report);
}

/// The time to prefill a prompt when all but its last `kTurnTokens` tokens are in the prefix cache.
double measure_turn(Runner& runner, const Config& config, int prompt_tokens) {
  SequencePlan plan = plan_sequence({}, config, 1);
  plan.shares_prefix = true;
  Prompt prompt = random_prompt(runner, config, prompt_tokens);
  std::uint64_t turn = 0;
  const Pass take_turn = [&](std::vector<KernelTime>* /*kernels*/) {
    turn += 1;
    std::ranges::copy(random_tokens(kTurnTokens, config.vocabulary, turn), prompt.tokens.end() - kTurnTokens);
    Sequence sequence(prompt, plan, 0, runner.pools());
    prefill(runner, std::array{&sequence});
  };
  take_turn(nullptr);  // fills the prefix cache
  return median(time_rounds(take_turn, kRounds));
}

/// The time to encode a square image, from resized pixels in host memory to soft tokens.
VisionReport measure_vision(Model& model, const VisionConfig& config, int budget, int rounds) {
  Picture picture = Picture::blank(fit_to_budget({1, 1}, budget, config.pool_side * kPatchPixels));
  constexpr int kByteValues = 256;
  std::ranges::copy(random_tokens(static_cast<int>(picture.pixels.size()), kByteValues), picture.pixels.begin());
  const Pass encode = [&](std::vector<KernelTime>* kernels) { model.encode_image(picture, kernels); };
  return {picture.size.width, median(time_rounds(encode, rounds)), profile(encode)};
}

void report_memory(const Runner& runner, const Config& config, BenchReport& report) {
  const MemoryPlan& plan = runner.plan();
  report.weight_bytes = plan.weights.bytes;
  report.cache_bytes = plan.cache_bytes;
  report.peak_bytes = runner.backend().memory().peak_bytes;
  report.step_bytes = step_bytes(config, plan.weights, report.experts.touched, report.prompt_tokens, report.parallel);
  report.offloaded_layers = plan.offloaded_layers();
}

/// The least context that the workload fits in. Throws an `Error` if the model or the options allow less.
int context_needed(const Config& config, const BenchOptions& options, const BenchReport& report, bool autoregressive) {
  if (report.canvas > config.canvas_length) {
    fail(ErrorKind::invalid, "`canvas` is {}; this model takes at most {}", report.canvas, config.canvas_length);
  }
  if (report.prompt_tokens > config.context - report.canvas) {
    fail(ErrorKind::invalid, "`prompt_tokens` is {}; with this canvas the model takes at most {}", report.prompt_tokens,
         config.context - report.canvas);
  }
  const int reply_tokens = autoregressive ? steps_taken(options.steps) : report.canvas;
  const int context = std::max(report.prompt_tokens + reply_tokens, options.image_tokens.value_or(0));
  if (options.engine.context_tokens.value_or(context) < context) {
    fail(ErrorKind::invalid, "`context_tokens` is too small for this workload; give at least {}", context);
  }
  return context;
}

void check_experts_changing(const Config& config, std::optional<int> touched, int changing) {
  if (changing == 0) return;
  if (!touched) fail(ErrorKind::invalid, "`experts_changing` needs a fixed routing; give `experts_touched` too");
  if (const int most = std::min(*touched, config.experts - *touched); changing > most) {
    fail(ErrorKind::invalid, "`experts_changing` is {}; with {} experts touched, give at most {}", changing, *touched,
         most);
  }
}

/// Pins the routing, and returns what changes the canvases' experts before each step.
Preparation pin_routing(Runner& runner, const BenchOptions& options, int canvas_rows, int touched) {
  const Config& config = runner.model().config();
  const auto pin = [&runner](const std::vector<Choice>& choices) {
    runner.ranks().for_each([&](Model& model, int /*rank*/) { model.pin_routing(choices); });
  };
  std::vector<Choice> choices =
      uneven_routing(config, runner.model().max_rows(), canvas_rows, touched, options.routing);
  pin(choices);
  if (options.experts_changing == 0) return [] {};
  choices.resize(area(canvas_rows, config.top_k));
  return [=, experts = config.experts, count = options.experts_changing, step = 0]() mutable {
    change_experts(choices, experts, count, ++step);
    pin(choices);
  };
}

/// With `touched`, the routing is pinned so that a step touches that many experts.
BenchReport bench(const Config& config, const TensorSource& tensors, const BenchOptions& options,
                  std::optional<int> touched) {
  const bool autoregressive = config.is_gemma4 || options.mode == Mode::autoregressive;
  BenchReport report{.layers = config.layers(),
                     .parallel = options.engine.parallel,
                     .canvas = autoregressive ? 1 : options.canvas.value_or(config.canvas_length),
                     .prompt_tokens = options.prompt_tokens};
  const int least_context = context_needed(config, options, report, autoregressive);
  if (touched) check_experts_touched(config, report.parallel * report.canvas, *touched);
  check_experts_changing(config, touched, options.experts_changing);

  // With this variable, one card times the first of several ranks.
  const bool first_alone = environment_variable("FRESCO_DEBUG_FIRST_RANK").has_value();
  Backends backends = open_backends(options.engine, first_alone ? RanksOpened::first_card_alone : RanksOpened::all);
  Backend* backend = backends.front().get();
  report.device = backend->traits().name;
  report.bytes_per_second = backend->measure_read_bandwidth();
  report.link_bytes_per_second = backend->measure_link_bandwidth();
  EngineOptions engine = options.engine;
  engine.context_tokens = engine.context_tokens.value_or(least_context);
  const Stopwatch watch;
  const std::vector<AdapterTensors> adapters = options.lora_rank
                                                   ? std::vector{synthetic_adapter(config, *options.lora_rank)}
                                                   : read_adapters(engine.adapters, config);
  Runner runner(std::move(backends), config, tensors, engine, {}, adapters);
  report.load_seconds = watch.seconds();
  const int pages = report.parallel * ceil_div(least_context + report.canvas, kPageTokens);
  if (pages > runner.plan().capacity.pages[kGlobalPool])
    fail(ErrorKind::device, "the KV cache cannot hold all the prompts at once; lower `parallel` or `prompt_tokens`");
  Steps steps{options.steps};
  if (touched) steps.prepare = pin_routing(runner, options, report.parallel * report.canvas, *touched);

  if (autoregressive) {
    measure_autoregressive(runner, config, steps, report);
  } else {
    measure_diffusion(runner, config, steps, report);
  }
  if (engine.prefix_cache && report.prompt_tokens > kTurnTokens)
    report.turn_ms = measure_turn(runner, config, report.prompt_tokens);
  if (config.vision && options.image_tokens) {
    report.vision = measure_vision(runner.model(), *config.vision, *options.image_tokens, options.steps);
  }
  report_memory(runner, config, report);
  return report;
}

}  // namespace

BenchReport run_bench(const BenchOptions& options) {
  if (!options.model) {
    Config config = synthetic_config(options.layers);
    if (options.image_tokens) config.vision = synthetic_vision_config();
    int touched = usual_experts_touched(options.routing);
    if (options.mode == Mode::autoregressive) touched = std::min(touched, config.top_k * options.engine.parallel);
    const SyntheticTensors random;
    return bench(config, TensorsInLayout(random, options.layout), options, options.experts_touched.value_or(touched));
  }
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(*options.model);
  const Config config = checkpoint->config_with(options.image_tokens.has_value());
  if (options.image_tokens && !config.vision) {
    fail(ErrorKind::invalid, "this checkpoint has no vision tower; leave `image_tokens` out");
  }
  return bench(config, *checkpoint, options, options.experts_touched);
}

}  // namespace fresco
