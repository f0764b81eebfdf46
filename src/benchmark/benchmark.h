#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "benchmark/workload.h"
#include "fresco/options.h"
#include "fresco/sampling.h"

namespace fresco {

/// The initial values, with no model, are the standard workload.
struct BenchOptions {
  std::optional<std::filesystem::path> model;  ///< Unset: random weights of the real model's shape...
  int layers = 30;                             ///< ...with this many layers.
  Mode mode = Mode::diffusion;
  int prompt_tokens = 4096;
  std::optional<int> canvas;           ///< Unset: the model's.
  std::optional<int> experts_touched;  ///< Unset: a checkpoint routes for itself, and random weights touch 84.
  std::optional<int> image_tokens;     ///< If set, the vision tower is timed too, on a square of this budget.
  int steps = 20;                      ///< How many are timed.
  EngineOptions engine;
};

struct KernelTotal {
  std::string name;
  int calls = 0;
  double milliseconds = 0;
};

struct VisionReport {
  int side = 0;  ///< In pixels.
  double milliseconds = 0;
  std::vector<KernelTotal> kernels;
};

/// Times are medians of wall-clock time, in milliseconds.
struct BenchReport {
  std::string device;
  int layers = 0;
  int parallel = 1;  ///< Requests in each step.
  int canvas = 0;
  int prompt_tokens = 0;
  ExpertCounts experts;  ///< As the device counted them in a timed step.

  double load_seconds = 0;
  double step_ms = 0;
  double fastest_step_ms = 0;
  double slowest_step_ms = 0;
  double prefill_ms = 0;             ///< Of one prompt.
  std::optional<double> turn_ms;     ///< Of the same, when only its last 200 tokens are new to the prefix cache.
  double first_step_ms = 0;          ///< Of a later block: it also commits the one before. 0 in autoregressive mode.
  std::vector<KernelTotal> kernels;  ///< Of one step, the slowest first.
  std::optional<VisionReport> vision;

  std::size_t step_bytes = 0;
  double bytes_per_second = 0;

  int offloaded_layers = 0;
  std::size_t fetched_bytes = 0;  ///< From the host, in a step.
  double link_bytes_per_second = 0;

  std::size_t weight_bytes = 0;
  std::size_t cache_bytes = 0;
  std::size_t peak_bytes = 0;

  /// A block of 12 steps with its commit, in steps' time.
  [[nodiscard]] double block_steps() const { return 11 + first_step_ms / step_ms; }
  [[nodiscard]] double link_ms() const {
    return fetched_bytes > 0 ? static_cast<double>(fetched_bytes) / link_bytes_per_second * 1e3 : 0;
  }
  [[nodiscard]] double floor_ms() const { return static_cast<double>(step_bytes) / bytes_per_second * 1e3; }
};

/// Times the very passes that serve a request.
BenchReport run_bench(const BenchOptions& options);

}  // namespace fresco
