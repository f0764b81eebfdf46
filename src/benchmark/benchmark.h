#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "benchmark/layouts.h"
#include "benchmark/workload.h"
#include "fresco/options.h"
#include "fresco/sampling.h"

namespace fresco {

/// The defaults are the standard workload.
struct BenchOptions {
  std::optional<std::filesystem::path> model;  ///< Unset: random weights of the real model's shape.
  int layers = 30;                             ///< For random weights.
  Layout layout;                               ///< For random weights. It is bf16 unless set.
  std::optional<int> lora_rank;                ///< If set, every request takes a random adapter of this rank.
  Mode mode = Mode::diffusion;
  int prompt_tokens = 4096;
  std::optional<int> canvas;  ///< Unset: the model's.
  /// Unset: a checkpoint's routers decide, and random weights touch 84, or 72 if skewed.
  std::optional<int> experts_touched;
  int experts_changing = 0;                   ///< How many of those experts each step replaces with others.
  LoadSpread routing = LoadSpread::standard;  ///< How the rows are spread over those experts.
  std::optional<int> image_tokens;  ///< If set, the vision tower is timed too, on a square image with this budget.
  int steps = 20;                   ///< How many steps are timed.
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
  double prefill_ms = 0;             ///< The prefill of one prompt.
  std::optional<double> turn_ms;     ///< The same prefill, when all but its last 200 tokens are in the prefix cache.
  double first_step_ms = 0;          ///< A step that also commits the last block. It is 0 in autoregressive mode.
  std::vector<KernelTotal> kernels;  ///< The profile of one step, with the slowest kernel first.
  std::optional<VisionReport> vision;

  std::size_t step_bytes = 0;   ///< The least that a step must read.
  double bytes_per_second = 0;  ///< The device's measured read bandwidth.

  int offloaded_layers = 0;
  std::size_t fetched_bytes = 0;  ///< What a step fetches of offloaded experts, on average.
  double link_bytes_per_second = 0;

  std::size_t weight_bytes = 0;
  std::size_t cache_bytes = 0;
  std::size_t peak_bytes = 0;

  /// The time of a typical block, whose first step also commits the last block, in units of a plain step.
  [[nodiscard]] double block_steps() const {
    constexpr int kStepsInABlock = 12;
    return (kStepsInABlock - 1) + first_step_ms / step_ms;
  }
  /// The least time in which `fetched_bytes` can reach the card.
  [[nodiscard]] double link_ms() const {
    return fetched_bytes > 0 ? static_cast<double>(fetched_bytes) / link_bytes_per_second * 1e3 : 0;
  }
  /// The roofline: the time of a step that is limited only by memory bandwidth.
  [[nodiscard]] double floor_ms() const { return static_cast<double>(step_bytes) / bytes_per_second * 1e3; }
};

/// Times the same passes that serve a request.
BenchReport run_bench(const BenchOptions& options);

}  // namespace fresco
