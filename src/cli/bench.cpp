#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/terminal.h"

namespace fresco::cli {
namespace {

nlohmann::ordered_json as_json(const std::vector<KernelTotal>& kernels) {
  auto list = nlohmann::ordered_json::array();
  for (const KernelTotal& kernel : kernels)
    list.push_back({{"name", kernel.name}, {"calls", kernel.calls}, {"ms", kernel.milliseconds}});
  return list;
}

std::string as_json(const BenchReport& report) {
  nlohmann::ordered_json json = {
      {"device", report.device},
      {"layers", report.layers},
      {"canvas", report.canvas},
      {"prompt_tokens", report.prompt_tokens},
      {"experts_touched", report.experts.touched},
      {"mean_expert_load", report.experts.mean_load},
      {"busiest_expert_load", report.experts.busiest_load},
      {"step_ms", report.step_ms},
      {"fastest_step_ms", report.fastest_step_ms},
      {"slowest_step_ms", report.slowest_step_ms},
      {"floor_ms", report.floor_ms()},
      {"step_bytes", report.step_bytes},
      {"bytes_per_second", report.bytes_per_second},
      {"prefill_ms", report.prefill_ms},
      {"commit_ms", report.commit_ms},
      {"load_seconds", report.load_seconds},
      {"peak_bytes", report.peak_bytes},
      {"weight_bytes", report.weight_bytes},
      {"cache_bytes", report.cache_bytes},
      {"kernels", as_json(report.kernels)},
  };
  if (const auto& vision = report.vision) {
    json["image"] = {{"side", vision->side}, {"ms", vision->milliseconds}, {"kernels", as_json(vision->kernels)}};
  }
  return json.dump(2) + "\n";
}

std::string as_table(const std::vector<KernelTotal>& kernels) {
  double total = 0;
  for (const KernelTotal& kernel : kernels) total += kernel.milliseconds;
  std::string text = fmt::format("\n{:<22}{:>6}{:>11}{:>8}\n", "kernel", "calls", "ms", "share");
  for (const auto& [name, calls, milliseconds] : kernels) {
    text += fmt::format("{:<22}{:>6}{:>11.3f}{:>7.1f}%\n", name, calls, milliseconds, 100 * milliseconds / total);
  }
  return text + fmt::format("{:<28}{:>11.3f}\n", "all, with their timers", total);
}

std::string as_table(const BenchReport& report) {
  std::string text;
  const auto line = [&]<class... Args>(std::string_view label, fmt::format_string<Args...> format, Args&&... args) {
    text += fmt::format("{:<10}{}\n", label, fmt::format(format, std::forward<Args>(args)...));
  };
  const ExpertCounts& experts = report.experts;
  line("device", "{}", report.device);
  line("workload", "{} layers, canvas {}, prompt {}", report.layers, report.canvas, report.prompt_tokens);
  line("experts", "{:.1f} touched per layer; mean load {:.1f} rows, busiest {:.1f} ({:.1f} times the mean)",
       experts.touched, experts.mean_load, experts.busiest_load, experts.busiest_load / experts.mean_load);
  line("step", "{:.2f} ms ({:.2f} to {:.2f})", report.step_ms, report.fastest_step_ms, report.slowest_step_ms);
  line("floor", "{:.2f} ms: {:.2f} GB at {:.0f} GB/s", report.floor_ms(), gigabytes(report.step_bytes),
       report.bytes_per_second / 1e9);
  line("prefill", "{:.2f} ms", report.prefill_ms);
  line("commit", "{:.2f} ms", report.commit_ms);
  line("load", "{:.2f} s", report.load_seconds);
  line("memory", "{:.2f} GB at peak; weights {:.2f}, KV cache {:.2f}", gigabytes(report.peak_bytes),
       gigabytes(report.weight_bytes), gigabytes(report.cache_bytes));
  text += as_table(report.kernels);
  if (report.vision) {
    text += "\n";
    line("image", "{:.2f} ms for {} x {} pixels", report.vision->milliseconds, report.vision->side,
         report.vision->side);
    text += as_table(report.vision->kernels);
  }
  return text;
}

}  // namespace

ExitCode run(const BenchCommand& command) {
  BenchOptions options = command.options;
  if (!command.synthetic) options.model = choose_model(options.model);
  options.engine.on_load = loading_bar();
  const BenchReport report = run_bench(options);
  write_output(command.json ? as_json(report) : as_table(report));
  return kSuccess;
}

}  // namespace fresco::cli
