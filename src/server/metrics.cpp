#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/overloaded.h"

namespace fresco::server {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;

/// The range is wide, because a step takes milliseconds on a card and seconds on a CPU.
Buckets seconds_buckets() { return {0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300}; }

}  // namespace

struct Metrics::Series {
  prometheus::Gauge& gauge(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add({});
  }
  prometheus::Family<prometheus::Counter>& counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  prometheus::Histogram& histogram(const char* name, const char* help, const Buckets& buckets) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, buckets);
  }

  prometheus::Registry registry;
  prometheus::Gauge& waiting = gauge("fresco_queue_depth", "Requests that are waiting.");
  prometheus::Gauge& running = gauge("fresco_requests_running", "Requests that are running.");
  prometheus::Gauge& memory = gauge("fresco_request_memory_bytes", "Host memory that is counted for requests.");
  prometheus::Family<prometheus::Counter>& requests =
      counters("fresco_requests_total", "Generating requests, by outcome.");
  prometheus::Counter& prompt_tokens =
      counters("fresco_prompt_tokens_total", "Prompt tokens of requests that started.").Add({});
  prometheus::Counter& cached_tokens =
      counters("fresco_cached_tokens_total", "Prompt tokens that the prefix cache had.").Add({});
  prometheus::Counter& generated_tokens = counters("fresco_generated_tokens_total", "Tokens of replies.").Add({});
  prometheus::Histogram& first_block =
      histogram("fresco_time_to_first_block_seconds", "From joining the queue to the first block.", seconds_buckets());
  prometheus::Histogram& step = histogram("fresco_step_seconds", "Time of a denoising step.", seconds_buckets());
  prometheus::Histogram& steps_per_block =
      histogram("fresco_steps_per_block", "Denoising steps that a block took.", {1, 2, 4, 6, 8, 12, 16, 24, 32, 48});
  prometheus::Histogram& tokens_per_forward =
      histogram("fresco_tokens_per_forward", "A block's tokens that were kept, over its steps.",
                {1, 2, 4, 8, 12, 16, 24, 32, 64, 128});
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {}

Metrics::~Metrics() = default;

void Metrics::observe(const Event& event, double seconds) {
  std::visit(
      Overloaded{[&](const Started& started) { series_->prompt_tokens.Increment(started.prompt_tokens); },
                 [&](const Progress& progress) {
                   if (progress.step_seconds) series_->step.Observe(*progress.step_seconds);
                 },
                 [&](const Block& block) {
                   if (block.index == 0) series_->first_block.Observe(seconds);
                   series_->generated_tokens.Increment(block.kept_tokens);
                   series_->steps_per_block.Observe(block.steps);
                   series_->tokens_per_forward.Observe(static_cast<double>(block.kept_tokens) / block.steps);
                 },
                 [&](const Finished& finished) { series_->cached_tokens.Increment(finished.usage.cached_tokens); },
                 [](const auto& /*content*/) {}},
      event);
}

void Metrics::count_request(std::string_view outcome) {
  series_->requests.Add({{"outcome", std::string(outcome)}}).Increment();
}

std::string Metrics::text(const Load& load, std::size_t request_memory_bytes) {
  series_->memory.Set(static_cast<double>(request_memory_bytes));
  series_->waiting.Set(load.waiting);
  series_->running.Set(load.running);
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

}  // namespace fresco::server
