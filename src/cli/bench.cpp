#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/models.h"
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
      {"parallel", report.parallel},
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
      {"offloaded_layers", report.offloaded_layers},
      {"fetched_bytes", report.fetched_bytes},
      {"link_bytes_per_second", report.link_bytes_per_second},
      {"prefill_ms", report.prefill_ms},

      {"load_seconds", report.load_seconds},
      {"peak_bytes", report.peak_bytes},
      {"weight_bytes", report.weight_bytes},
      {"cache_bytes", report.cache_bytes},
      {"kernels", as_json(report.kernels)},
  };
  if (report.first_step_ms > 0)
    json.update({{"first_step_ms", report.first_step_ms}, {"block_steps", report.block_steps()}});
  if (report.turn_ms) json["turn_ms"] = *report.turn_ms;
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
  const ExpertCounts& experts = report.experts;
  text += labelled("device", "{}", report.device);
  text += labelled("workload", "{} layers, canvas {}, prompt {}", report.layers, report.canvas, report.prompt_tokens);
  text += labelled("experts", "{:.1f} touched per layer; mean load {:.1f} rows, busiest {:.1f} ({:.1f} times the mean)",
                   experts.touched, experts.mean_load, experts.busiest_load, experts.busiest_load / experts.mean_load);
  text +=
      labelled("step", "{:.2f} ms ({:.2f} to {:.2f})", report.step_ms, report.fastest_step_ms, report.slowest_step_ms);
  if (report.parallel > 1) {
    text += labelled("request", "{:.2f} ms a step, for each of {}", report.step_ms / report.parallel, report.parallel);
  }
  text += labelled("floor", "{:.2f} ms: {:.2f} GB at {:.0f} GB/s", report.floor_ms(), gigabytes(report.step_bytes),
                   report.bytes_per_second / 1e9);
  if (report.offloaded_layers > 0) {
    text += labelled("offload", "{:.2f} ms: {:.2f} GB a step at {:.1f} GB/s, of {} layers' worth", report.link_ms(),
                     gigabytes(report.fetched_bytes), report.link_bytes_per_second / 1e9, report.offloaded_layers);
  }
  text += labelled("prefill", "{:.2f} ms", report.prefill_ms);
  if (report.turn_ms)
    text += labelled("turn", "{:.2f} ms for the last 200 tokens, with the rest cached", *report.turn_ms);
  text += report.first_step_ms > 0
              ? labelled("block", "{:.2f} steps' time for 12: the first takes {:.2f} ms with the commit",
                         report.block_steps(), report.first_step_ms)
              : labelled("tokens", "{:.1f} a second", 1e3 * report.parallel / report.step_ms);
  text += labelled("load", "{:.2f} s", report.load_seconds);
  text += labelled("memory", "{:.2f} GB at peak; weights {:.2f}, KV cache {:.2f}", gigabytes(report.peak_bytes),
                   gigabytes(report.weight_bytes), gigabytes(report.cache_bytes));
  text += as_table(report.kernels);
  if (report.vision) {
    text += "\n";
    text += labelled("image", "{:.2f} ms for {} x {} pixels", report.vision->milliseconds, report.vision->side,
                     report.vision->side);
    text += as_table(report.vision->kernels);
  }
  return text;
}

}  // namespace

ExitCode run(const BenchCommand& command) {
  BenchOptions options = command.options;
  if (command.synthetic) {
    note_unused_card(options.engine);
    choose_adapters(command.model, options.engine);
  } else {
    options.model = choose_model(command.model, options.engine);
  }
  options.engine.on_load = progress_bar("Loading");
  const BenchReport report = run_bench(options);
  write_output(command.json ? as_json(report) : as_table(report));
  return kSuccess;
}

}  // namespace fresco::cli
