#include "engine/bench.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/statistics.h"
#include "base/stopwatch.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/synthetic.h"
#include "engine/admission.h"
#include "engine/devices.h"
#include "engine/runner.h"

namespace fresco {
namespace {

/// How many experts a layer of the trained model touches with a full canvas, by its technical report.
constexpr int kStandardExpertsTouched = 84;
/// Prefill, commit and the profile are each measured this often, after a first time that records their graphs.
constexpr int kRounds = 3;

double fill_cache(Runner& runner, Sequence& sequence) {
  const Stopwatch watch;
  while (sequence.has_uncached_tokens()) runner.advance(sequence);
  return watch.milliseconds();
}

std::vector<KernelTotal> profile_steps(Runner& runner, Sequence& sequence) {
  std::map<std::string, std::vector<double>> totals;
  std::map<std::string, int> calls;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<KernelTime> times;
    runner.advance(sequence, &times);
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

/// Steps go on whether or not the canvas settles, so that every run does the same work.
void measure_steps(Runner& runner, Sequence& sequence, const Config& config, int steps, BenchReport& report) {
  runner.advance(sequence);
  std::vector<double> times;
  for (int step = 0; step < steps; ++step) {
    const Stopwatch watch;
    runner.advance(sequence);
    times.push_back(watch.milliseconds());
  }
  report.step_ms = median(times);
  report.fastest_step_ms = std::ranges::min(times);
  report.slowest_step_ms = std::ranges::max(times);
  report.experts = count_experts(config, runner.model().expert_loads());
  report.kernels = profile_steps(runner, sequence);
}

Tokens random_tokens(int count, int vocabulary) {
  Tokens tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = static_cast<Token>(scramble(i) % vocabulary);
  return tokens;
}

void measure(Runner& runner, const Config& config, int steps, BenchReport& report) {
  const Sampling sampling{.seed = 0, .max_denoising_steps = 1 + steps + kRounds, .max_canvas_length = report.canvas};
  const SequencePlan plan = plan_sequence(sampling, config, report.canvas);
  std::vector<double> prefills;
  std::vector<double> commits;
  for (int round = 0; round <= kRounds; ++round) {
    Sequence sequence = runner.start(random_tokens(report.prompt_tokens, config.vocabulary), plan);
    prefills.push_back(fill_cache(runner, sequence));
    if (round == kRounds) measure_steps(runner, sequence, config, steps, report);
    sequence.commit(random_tokens(report.canvas, config.vocabulary));
    commits.push_back(fill_cache(runner, sequence));
  }
  report.prefill_ms = median({prefills.begin() + 1, prefills.end()});
  report.commit_ms = median({commits.begin() + 1, commits.end()});
}

BenchReport bench(const Config& config, const TensorSource& tensors, const BenchOptions& options,
                  std::optional<int> touched) {
  BenchReport report{.layers = config.layers(),
                     .canvas = options.canvas.value_or(config.canvas_length),
                     .prompt_tokens = options.prompt_tokens};
  if (report.canvas > config.canvas_length) {
    fail(ErrorKind::invalid, "--canvas is {}; this model takes at most {}", report.canvas, config.canvas_length);
  }
  if (report.prompt_tokens > config.context - report.canvas) {
    fail(ErrorKind::invalid, "--prompt-tokens is {}; with this canvas the model takes at most {}", report.prompt_tokens,
         config.context - report.canvas);
  }
  if (touched) check_experts_touched(config, report.canvas, *touched);

  std::unique_ptr<Backend> backend = open_backend(options.engine);
  report.device = backend->traits().name;
  report.bytes_per_second = backend->measure_read_bandwidth();
  EngineOptions engine = options.engine;
  engine.context_tokens = report.prompt_tokens + report.canvas;
  const Stopwatch watch;
  Runner runner(std::move(backend), config, tensors, engine);
  report.load_seconds = watch.seconds();
  if (touched) runner.model().pin_routing(uneven_routing(config, runner.model().max_rows(), report.canvas, *touched));

  measure(runner, config, options.steps, report);
  report.weight_bytes = runner.plan().weight_bytes;
  report.cache_bytes = runner.plan().cache_bytes;
  report.peak_bytes = runner.backend().memory().peak_bytes;
  report.step_bytes = step_bytes(config, report.weight_bytes, report.experts.touched, report.prompt_tokens);
  return report;
}

}  // namespace

BenchReport run_bench(const BenchOptions& options) {
  if (options.model) {
    const Config config = read_config(*options.model);
    return bench(config, Checkpoint(*options.model), options, options.experts_touched);
  }
  return bench(synthetic_config(options.layers), SyntheticTensors(), options,
               options.experts_touched.value_or(kStandardExpertsTouched));
}

}  // namespace fresco
