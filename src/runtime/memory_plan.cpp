#include "runtime/memory_plan.h"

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

/// The prefix cache gets room for a quarter of the context, up to this, beyond what the slots need.
constexpr int kMostSpareTokens = 32768;

/// A bound on what the driver holds for a process that has just started. A card's other use is someone else's.
constexpr std::size_t kDriverBytes = 768U << 20U;
/// For graphs, the code of kernels, and allocations that are rounded up.
constexpr std::size_t kSlackBytes = 192U << 20U;

/// A backend reuses its scratch, so the largest operation decides: the head, the experts or the tower's MLP.
std::size_t scratch_bytes(const Config& config, const Capacity& capacity) {
  const int canvas_rows = capacity.slots * config.canvas_length;
  return std::max(
      {area(canvas_rows, 6 * config.vocabulary),
       area(capacity.prompt_rows + canvas_rows,
            config.top_k * (2 * config.hidden + 4 * config.expert_width) + 2 * config.hidden + 12 * config.mlp_width),
       config.vision ? area(config.vision->most_patches(), 10 * config.vision->mlp_width) : 0});
}

struct Setting {
  int ranks;
  int slots;
  int context;
  int offloaded_layers;
  int prompt_chunk;
  int spare_tokens = 0;  // for the prefix cache, which also has whatever running requests do not use
};

/// The last canvas may reach past the context's end; its extra rows are dropped. In a pass, each slot may hold its
/// window and a canvas, and they share the prompt rows: those of committed blocks, or of a prompt, which has no canvas
/// yet.
Capacity capacity_for(const Config& config, const Setting& setting) {
  const int rows = std::min(std::max(setting.prompt_chunk, config.vision ? kImageBudgets.back() : 0), setting.context);
  const int whole = setting.slots * ceil_div(setting.context + config.canvas_length, kPageTokens);
  const int canvas = config.canvas_length;
  const int more_rows = std::max(rows - canvas, std::min(rows, setting.slots * canvas));
  const int in_windows =
      setting.slots * (pages_spanning(config.window + canvas) + 1) - 1 + ceil_div(more_rows, kPageTokens);
  const int spare = setting.spare_tokens / kPageTokens;
  return {.prompt_rows = rows, .slots = setting.slots, .pages = {std::min(whole, in_windows) + spare, whole + spare}};
}

MemoryPlan plan_for(const Config& config, const Footprint& weights, const Setting& setting) {
  MemoryPlan plan{setting.context, setting.offloaded_layers, capacity_for(config, setting), weights};
  for (const Pool pool : {kSlidingPool, kGlobalPool}) {
    plan.cache_bytes += plan.capacity.pages[pool] * Model::page_bytes(config, pool, {0, setting.ranks});
  }
  plan.device_bytes = weights.bytes - weights.last_experts(setting.offloaded_layers) + plan.cache_bytes +
                      Model::activation_bytes(config, plan.capacity) + scratch_bytes(config, plan.capacity) +
                      kSlackBytes;
  return plan;
}

void check_options(const Config& config, const EngineOptions& options) {
  if (const int context = options.context_tokens.value_or(1); context < 1 || context > config.context) {
    fail(ErrorKind::invalid, "the context size is {}; this model takes 1 to {} tokens", context, config.context);
  }
  if (options.parallel < 1 || options.parallel > kMaxParallel) {
    fail(ErrorKind::invalid, "`parallel` is {}; give 1 to {}", options.parallel, kMaxParallel);
  }
  if (const int layers = options.offload_layers.value_or(0); layers < 0 || layers > config.layers()) {
    fail(ErrorKind::invalid, "`offload_layers` is {}; this model takes 0 to {}", layers, config.layers());
  }
}

[[noreturn]] void refuse(const MemoryPlan& plan, const Machine& machine, const EngineOptions& options) {
  std::string remedies = "use `quantize` or a smaller snapshot";
  if (options.context_tokens) remedies += ", lower `context_tokens`";
  if (options.parallel > 1) remedies += ", lower `parallel`";
  if (options.offload_layers && machine.device.is_card) remedies += ", raise `offload_layers`";
  if (options.gpu_memory_bytes) remedies += ", raise `gpu_memory_bytes`";
  fail(ErrorKind::device,
       "the model needs {:.1f} GB ({:.1f} for weights, {:.1f} for a {}), and {:.1f} GB are free on the device ({}); "
       "{}, or "
       "choose another device",
       gigabytes(plan.device_bytes), gigabytes(plan.weights.bytes - plan.weights.last_experts(plan.offloaded_layers)),
       gigabytes(plan.cache_bytes), describe_plan(plan.context_tokens, plan.offloaded_layers),
       gigabytes(machine.device_bytes), machine.device.name, remedies);
}

}  // namespace

Machine Machine::of(const Backends& backends, const EngineOptions& options) {
  Machine machine{backends.front()->traits(), SIZE_MAX, available_host_bytes() / backends.size(),
                  options.tensor_parallel};
  for (const auto& backend : backends) {
    const MemoryUse memory = backend->memory();
    machine.device_bytes = std::min(machine.device_bytes, memory.free_bytes);
    if (const auto cap = options.gpu_memory_bytes)
      machine.device_bytes = std::min(machine.device_bytes, *cap - std::min({*cap, memory.peak_bytes, kDriverBytes}));
  }
  machine.device_bytes /= std::max(machine.device.ranks_here, 1);
  return machine;
}

MemoryPlan plan_memory(const Config& config, const Footprint& weights, const Machine& machine,
                       const EngineOptions& options) {
  check_options(config, options);
  Setting setting{machine.ranks, options.parallel,
                  options.context_tokens.value_or(std::min(config.context, kFairContext)),
                  options.offload_layers.value_or(0), std::min(machine.device.prompt_chunk, kLeastChunk)};
  const auto fits = [&] { return plan_for(config, weights, setting).device_bytes <= machine.device_bytes; };
  // Gives one number the largest value that fits, from `most` down to `least`.
  const auto settle = [&](int& number, int most, int least, int step) {
    for (number = most; !fits() && number - step >= least;) number -= step;
  };
  const auto settle_spare = [&](int most) {
    if (options.prefix_cache)
      settle(setting.spare_tokens, std::min(setting.context / 4, most) / kPageTokens * kPageTokens, 0, kPageTokens);
  };

  const int most_offloaded = options.offload_layers.value_or(machine.device.is_card ? config.layers() : 0);
  while (!fits() && setting.offloaded_layers < most_offloaded) setting.offloaded_layers += 1;
  settle(setting.prompt_chunk, machine.device.prompt_chunk, kLeastChunk, kLeastChunk);
  settle_spare(2 * config.window);
  if (!options.context_tokens) settle(setting.context, config.context, kLeastContext, kLeastContext);
  settle_spare(kMostSpareTokens);

  const MemoryPlan plan = plan_for(config, weights, setting);
  if (!fits()) refuse(plan, machine, options);
  if (const std::size_t pinned = weights.last_experts(plan.offloaded_layers); pinned > machine.host_bytes) {
    fail(ErrorKind::device,
         "the experts of {} layers need {:.1f} GB of the host's RAM beside the card ({}), and {:.1f} GB are free; use "
         "`quantize` or a smaller snapshot",
         plan.offloaded_layers, gigabytes(pinned), machine.device.name, gigabytes(machine.host_bytes));
  }
  return plan;
}

std::string describe_plan(int context_tokens, int offloaded_layers) {
  std::string context = fmt::format("context of {} tokens", context_tokens);
  if (offloaded_layers == 0) return context;
  return fmt::format("{}, and the experts of {} layer{} in host RAM", context, offloaded_layers,
                     offloaded_layers == 1 ? "" : "s");
}

}  // namespace fresco
