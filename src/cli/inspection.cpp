#include "cli/inspection.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "checkpoint/checkpoint.h"
#include "checkpoint/synthetic.h"
#include "runtime/devices.h"

namespace fresco {
namespace {

struct Alternative {
  Quantization quantization;
  const char* advice;
};

/// From the most exact to the smallest. Three bits cost too much quality to advise.
constexpr auto kAlternatives = std::to_array<Alternative>({
    {Quantization::fp8, "--quantize fp8 or the snapshot RedHatAI/diffusiongemma-26B-A4B-it-FP8-dynamic"},
    {Quantization::int4, "--quantize int4 or the snapshot mlx-community/diffusiongemma-26B-A4B-it-4bit"},
});

Footprint footprint_at(const Config& config, const Machine& machine, Quantization quantization,
                       std::span<const AdapterTensors> adapters) {
  return measure_weights(config, quantised(SyntheticTensors(), machine.device, quantization), {0, machine.ranks},
                         adapters);
}

std::string describe_fit(const Config& config, const std::optional<MemoryPlan>& plan, const Machine& machine,
                         const EngineOptions& options, std::span<const AdapterTensors> adapters) {
  const std::string place =
      fmt::format("the {} ({:.1f} GB free)", machine.device.name, gigabytes(machine.device_bytes));
  std::string text =
      plan ? fmt::format("fits {} with a {}", place, describe_plan(plan->context_tokens, plan->offloaded_layers()))
           : fmt::format("does not fit {}", place);
  if (plan && plan->offloading.vision) text += "; the vision tower waits in host RAM";
  std::string advice;
  int offloaded = plan ? plan->offloading.experts : std::numeric_limits<int>::max();
  for (const auto& [quantization, name] : kAlternatives) {
    const auto other = try_plan(config, footprint_at(config, machine, quantization, adapters), machine, options);
    if (!other || other->offloading.experts >= offloaded) continue;
    offloaded = other->offloading.experts;
    advice =
        fmt::format("; {} would fit with a {}", name, describe_plan(other->context_tokens, other->offloaded_layers()));
  }
  return text + advice;
}

}  // namespace

std::optional<MemoryPlan> try_plan(const Config& config, const Footprint& weights, const Machine& machine,
                                   const EngineOptions& options) {
  try {
    return plan_memory(config, weights, machine, options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device) throw;
    return {};
  }
}

Inspection inspect(const std::filesystem::path& model, const EngineOptions& options) {
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(model);
  const Machine machine = Machine::of(open_backends(options), options);
  const Config config = checkpoint->config_with(options.vision);
  const std::vector<AdapterTensors> adapters = read_adapters(options.adapters, config);
  const auto measure = [&](int ranks) {
    return measure_weights(config, quantised(*checkpoint, machine.device, options.quantize), {0, ranks}, adapters);
  };
  const Footprint first_rank = measure(machine.ranks);
  const std::optional<MemoryPlan> plan = try_plan(config, first_rank, machine, options);
  return {.layout = checkpoint->layout(),
          .config = config,
          .tensors = checkpoint->stored().count(),
          .unused_tensors = checkpoint->stored().untaken(),
          .stored_bytes = checkpoint->stored().bytes(),
          .weights = machine.ranks == 1 ? first_rank : measure(1),
          .first_rank = first_rank,
          .fits = plan.has_value(),
          .fit = describe_fit(config, plan, machine, options, adapters)};
}

}  // namespace fresco
