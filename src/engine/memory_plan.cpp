#include "engine/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "schedule/pages.h"

namespace fresco {
namespace {

/// A default context is lowered by this much at a time, and not past it.
constexpr int kLeastContext = 2048;
/// Layers are offloaded for a default context of up to this.
constexpr int kFairContext = 8192;
/// Shorter prompt chunks are not worth their memory.
constexpr int kLeastChunk = 1024;

/// A bound on what the driver holds for a process that has just started. A card's other use is someone else's.
constexpr std::size_t kDriverBytes = 768U << 20U;
/// For graphs, the code of kernels, and allocations that are rounded up.
constexpr std::size_t kSlackBytes = 192U << 20U;

/// A backend reuses its scratch, so the largest operation decides: the head, the experts or the tower's MLP.
std::size_t scratch_bytes(const Config& config, int rows) {
  return std::max({area(config.canvas_length, 6 * config.vocabulary),
                   area(rows, config.top_k * (2 * config.hidden + 4 * config.expert_width) + 2 * config.hidden +
                                  12 * config.mlp_width),
                   config.vision ? area(config.vision->most_patches(), 10 * config.vision->mlp_width) : 0});
}

struct Setting {
  int context;
  int offloaded_layers;
  int prompt_chunk;
};

/// The last canvas may reach past the context's end; its extra rows are dropped.
MemoryPlan plan_for(const Config& config, const Footprint& weights, const Setting& setting) {
  MemoryPlan plan{.context_tokens = setting.context, .offloaded_layers = setting.offloaded_layers, .weights = weights};
  const int rows = std::min(std::max(setting.prompt_chunk, config.vision ? kImageBudgets.back() : 0), setting.context);
  const int positions = setting.context + config.canvas_length;
  const int in_window = config.window + std::max(rows, 2 * config.canvas_length);
  plan.capacity = {
      .prompt_rows = rows,
      .pages = {PageTable::pages_spanning(std::min(positions, in_window)), ceil_div(positions, kPageTokens)}};
  for (const Pool pool : {kSlidingPool, kGlobalPool}) {
    plan.cache_bytes += plan.capacity.pages[pool] * Model::page_bytes(config, pool);
  }
  plan.device_bytes = weights.bytes - weights.last_experts(setting.offloaded_layers) + plan.cache_bytes +
                      Model::activation_bytes(config, rows) + scratch_bytes(config, rows + config.canvas_length) +
                      kSlackBytes;
  return plan;
}

void check_options(const Config& config, const EngineOptions& options) {
  if (const int context = options.context_tokens.value_or(1); context < 1 || context > config.context) {
    fail(ErrorKind::invalid, "the context size is {}; this model takes 1 to {} tokens", context, config.context);
  }
  if (const int layers = options.offload_layers.value_or(0); layers < 0 || layers > config.layers()) {
    fail(ErrorKind::invalid, "--offload-layers is {}; this model takes 0 to {}", layers, config.layers());
  }
}

[[noreturn]] void refuse(const MemoryPlan& plan, const Machine& machine, const EngineOptions& options) {
  std::string remedies = "use --quantize or a smaller snapshot";
  if (options.context_tokens) remedies += ", lower --ctx-size";
  if (options.offload_layers && machine.device.is_card) remedies += ", raise --offload-layers";
  if (options.gpu_memory_bytes) remedies += ", raise --gpu-memory";
  fail(ErrorKind::device,
       "the model needs {:.1f} GB ({:.1f} for weights, {:.1f} for a {}), and {:.1f} GB are free on the device ({}); "
       "{}, or "
       "choose another device",
       gigabytes(plan.device_bytes), gigabytes(plan.weights.bytes - plan.weights.last_experts(plan.offloaded_layers)),
       gigabytes(plan.cache_bytes), describe_plan(plan.context_tokens, plan.offloaded_layers),
       gigabytes(machine.device_bytes), machine.device.name, remedies);
}

}  // namespace

Machine Machine::of(const Backend& backend, const EngineOptions& options) {
  const MemoryUse memory = backend.memory();
  Machine machine{backend.traits(), memory.free_bytes, available_host_bytes()};
  if (const auto cap = options.gpu_memory_bytes) {
    machine.device_bytes = std::min(memory.free_bytes, *cap - std::min({*cap, memory.peak_bytes, kDriverBytes}));
  }
  return machine;
}

MemoryPlan plan_memory(const Config& config, const Footprint& weights, const Machine& machine,
                       const EngineOptions& options) {
  check_options(config, options);
  const auto fits = [&](const Setting& setting) {
    return plan_for(config, weights, setting).device_bytes <= machine.device_bytes;
  };
  Setting setting{options.context_tokens.value_or(std::min(config.context, kFairContext)),
                  options.offload_layers.value_or(0), std::min(machine.device.prompt_chunk, kLeastChunk)};
  const int most_offloaded = options.offload_layers.value_or(machine.device.is_card ? config.layers() : 0);
  while (!fits(setting) && setting.offloaded_layers < most_offloaded) setting.offloaded_layers += 1;
  if (fits({setting.context, setting.offloaded_layers, machine.device.prompt_chunk}))
    setting.prompt_chunk = machine.device.prompt_chunk;
  setting.context = options.context_tokens.value_or(config.context);
  while (!options.context_tokens && !fits(setting) && setting.context >= 2 * kLeastContext)
    setting.context -= kLeastContext;

  const MemoryPlan plan = plan_for(config, weights, setting);
  if (!fits(setting)) refuse(plan, machine, options);
  if (const std::size_t pinned = weights.last_experts(plan.offloaded_layers); pinned > machine.host_bytes) {
    fail(ErrorKind::device,
         "the experts of {} layers need {:.1f} GB of the host's RAM beside the card ({}), and {:.1f} GB are free; use "
         "--quantize or a smaller snapshot",
         plan.offloaded_layers, gigabytes(pinned), machine.device.name, gigabytes(machine.host_bytes));
  }
  return plan;
}

std::string describe_plan(int context_tokens, int offloaded_layers) {
  const std::string context = fmt::format("context of {} tokens", context_tokens);
  if (offloaded_layers == 0) return context;
  return fmt::format("{}, and the experts of {} layer{} in host RAM", context, offloaded_layers,
                     offloaded_layers == 1 ? "" : "s");
}

}  // namespace fresco
