#include "runtime/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "schedule/pages.h"

namespace fresco {
namespace {

/// A default context is lowered in steps of this many tokens, and never below one step.
constexpr int kContextStep = 2048;
/// Weights are offloaded until a default context of this many tokens fits.
constexpr int kFairContext = 8192;
/// A prefill chunk is lowered in steps of this many rows. Less than one step would save too little memory to pay.
constexpr int kChunkStep = 1024;

/// The global pool has room for this many whole contexts. One reply can then run to the context's end while the others
/// share the rest.
constexpr int kWholeContexts = 2;

/// A layer that offloads at all lacks at least one in this many of its experts.
constexpr int kLeastLackingPart = 8;
/// What a default plan leaves of a card that others use. A desktop's needs grow as windows open, and under WSL2 a full
/// card does not fail but runs several times slower.
constexpr std::size_t kBytesLeftToOthers = 1'000'000'000;
/// A GPU's share of host RAM cannot be swapped or reclaimed, so taking all of it would stall the whole machine. A
/// default plan leaves one part in this many of the free RAM, or `kBytesLeftToOthers` if that is more.
constexpr int kPartLeftToHost = 10;

/// Beyond what the slots need, the prefix cache gets room for a quarter of the context, but for no more than this.
constexpr int kMostSpareTokens = 32768;

/// The numbers that the planner chooses.
struct Setting {
  int slots;
  int context;
  int offloaded_experts;
  int prefill_chunk;
  bool offloads_vision = false;
  int commit_rows = 0;   // how many rows of finished blocks one pass may commit, if that is more than a chunk
  int spare_tokens = 0;  // for the prefix cache, which also has whatever running requests do not use
  int share_tokens = kContextStep;  // what each slot beyond `kWholeContexts` adds to the global pool
};

int chunk_rows(const Config& config, const Setting& setting) {
  // An image is never split between passes, so a chunk must hold the largest one.
  const int largest_image = config.vision ? kImageBudgets.back() : 0;
  return std::min(std::max(setting.prefill_chunk, largest_image), setting.context);
}

Capacity capacity_for(const Config& config, const Setting& setting) {
  const int canvas = config.canvas_length;
  const int prefill_rows = std::max(chunk_rows(config, setting), setting.commit_rows);

  // Global layers keep all of a sequence. Its last canvas may reach past its end, with rows that are dropped.
  const auto pages_for = [&](int tokens) { return ceil_div(std::min(tokens, setting.context) + canvas, kPageTokens); };
  const int whole_slots = std::min(setting.slots, kWholeContexts);
  const int global_pages =
      whole_slots * pages_for(setting.context) + (setting.slots - whole_slots) * pages_for(setting.share_tokens);

  // In a pass, sliding layers keep each slot's window and canvas, and also the pass's prefill rows. Those are either
  // blocks being committed, or a prompt's chunk, whose slot needs no canvas yet. Each slot's prefill rows may start in
  // the middle of a page, which takes up to one more page for each slot but the first.
  const int window_pages = setting.slots * pages_spanning(config.window + canvas);
  const int committed_rows = std::min(prefill_rows, setting.slots * canvas);
  const int prefill_pages = ceil_div(std::max(prefill_rows - canvas, committed_rows), kPageTokens) + setting.slots - 1;
  const int sliding_pages = std::min(window_pages + prefill_pages, global_pages);

  const int spare_pages = setting.spare_tokens / kPageTokens;
  return {.prompt_rows = prefill_rows,
          .slots = setting.slots,
          .pages = {sliding_pages + spare_pages, global_pages + spare_pages}};
}

/// The more layers share the offloaded experts, the fewer of each one's touched experts are missing. But each such
/// layer takes host RAM for all of its experts, and makes a pass wait for the host.
Offloading offloading_for(const Footprint& weights, const Machine& machine, const Setting& setting) {
  const int experts = setting.offloaded_experts;
  const int least_layers = ceil_div(experts, weights.experts);
  const int useful_layers = std::min(ceil_div(experts * kLeastLackingPart, weights.experts), experts);
  Offloading offloading{experts, std::min(useful_layers, static_cast<int>(weights.expert_bytes.size())),
                        setting.offloads_vision};
  // A third of the host's free RAM is left to others, if that can be done.
  while (offloading.layers > least_layers && weights.host_bytes(offloading) > machine.host_bytes / 3 * 2)
    offloading.layers -= 1;
  return offloading;
}

MemoryPlan plan_for(const Config& config, const Footprint& weights, const Machine& machine, const Setting& setting) {
  const BufferSpec spec{config, capacity_for(config, setting), {0, machine.ranks}, machine.device};
  const Offloading offloading = offloading_for(weights, machine, setting);
  OperationSizes sizes = spec.sizes();
  sizes.fetched_bytes = std::ranges::max(weights.lacking_bytes(offloading));
  sizes.lora_rank = weights.lora_rank;
  sizes.vision.waits_in_host = offloading.vision;
  MemoryPlan plan{.context_tokens = setting.context,
                  .offloading = offloading,
                  .prefill_chunk = chunk_rows(config, setting),
                  .capacity = spec.capacity,
                  .weights = weights,
                  .cache_bytes = kv_cache_bytes(config, spec.capacity.pages, spec.shard),
                  .buffer_bytes = buffer_bytes(spec),
                  .scratch_bytes = machine.costs.scratch_bytes(sizes)};
  std::size_t overhead = machine.costs.overhead_bytes + sizes.canvas_rows * machine.costs.canvas_row_bytes;
  if (offloading.experts > 0)
    overhead += std::ranges::max(weights.expert_bytes) / weights.experts * machine.costs.spare_experts;
  plan.device_bytes =
      weights.device_bytes(offloading) + plan.cache_bytes + plan.buffer_bytes + plan.scratch_bytes + overhead;
  return plan;
}

/// The context that a plan offloads for, and the longest that it may take.
std::pair<int, int> context_range(const Config& config, std::optional<RequestSize> request) {
  if (!request) return {std::min(config.context, kFairContext), config.context};
  // The extra canvas makes sure that the request's own limit is the one that ends its reply.
  const int reply = std::min(request->reply_tokens.value_or(config.context), config.context) + config.canvas_length;
  const int most = std::min(config.context, round_up(request->prompt_tokens + reply, kPageTokens));
  return {std::min(most, std::max(kFairContext, request->prompt_tokens + kContextStep)), most};
}

void check_options(const Config& config, const DeviceTraits& device, const EngineOptions& options) {
  if (const int context = options.context_tokens.value_or(1); context < 1 || context > config.context) {
    fail(ErrorKind::invalid, "the context size is {}; this model takes 1 to {} tokens", context, config.context);
  }
  if (options.parallel < 1 || options.parallel > kMaxParallel) {
    fail(ErrorKind::invalid, "`parallel` is {}; give 1 to {}", options.parallel, kMaxParallel);
  }
  if (const int layers = options.offload_layers.value_or(0); layers < 0 || layers > config.layers()) {
    fail(ErrorKind::invalid, "`offload_layers` is {}; this model takes 0 to {}", layers, config.layers());
  }
  if (options.offload_layers.value_or(0) > 0 && device.shares_host_memory) {
    fail(ErrorKind::invalid, "`offload_layers` would free nothing, as the {} shares the host's RAM; leave it out",
         device.name);
  }
}

[[noreturn]] void refuse(const MemoryPlan& plan, const Machine& machine, const EngineOptions& options) {
  std::string remedies = "use `quantize` or a smaller snapshot";
  if (options.context_tokens) remedies += ", lower `context_tokens`";
  if (options.parallel > 1) remedies += ", lower `parallel`";
  if (options.adapters.size() > 1) remedies += ", give fewer `adapters`";
  if (options.offload_layers && machine.device.can_offload()) remedies += ", raise `offload_layers`";
  if (options.gpu_memory_bytes) remedies += ", raise `gpu_memory_bytes`";
  fail(ErrorKind::device,
       "the model needs {:.1f} GB ({:.1f} for weights, {:.1f} for a {}), and {:.1f} GB are free on the device ({}); "
       "{}, or choose another device",
       gigabytes(plan.device_bytes), gigabytes(plan.weights.device_bytes(plan.offloading)), gigabytes(plan.cache_bytes),
       describe_plan(plan.context_tokens, plan.offloaded_layers()), gigabytes(machine.device_bytes),
       machine.device.name, remedies);
}

}  // namespace

std::size_t usable_bytes(const DeviceTraits& device, const MemoryUse& memory, const MemoryCosts& costs,
                         std::optional<std::size_t> cap, std::size_t host_bytes) {
  const auto less = [](std::size_t bytes, std::size_t taken) { return bytes - std::min(bytes, taken); };
  // Any use beyond the bound for this process's driver belongs to other processes.
  const std::size_t own_bytes = std::min(memory.peak_bytes, costs.driver_bytes);
  const std::size_t free_bytes =
      device.shares_host_memory ? std::min(memory.free_bytes, host_bytes) : memory.free_bytes;
  if (cap) return std::min(free_bytes, less(*cap, own_bytes));
  if (device.shares_host_memory) {
    const std::size_t left_to_host = std::max(host_bytes / kPartLeftToHost, kBytesLeftToOthers);
    return std::min(free_bytes, less(host_bytes, left_to_host));
  }
  const bool others_use_it = device.is_card && (device.drives_display || memory.peak_bytes > own_bytes);
  return less(free_bytes, others_use_it ? kBytesLeftToOthers : 0);
}

Machine Machine::of(const Backends& backends, const EngineOptions& options) {
  const std::size_t host_bytes = available_host_bytes();
  Machine machine{.device = backends.front()->traits(),
                  .device_bytes = SIZE_MAX,
                  .host_bytes = host_bytes / backends.size(),
                  .ranks = options.tensor_parallel,
                  .costs = backends.front()->memory_costs()};
  for (const auto& backend : backends) {
    const std::size_t usable =
        usable_bytes(backend->traits(), backend->memory(), machine.costs, options.gpu_memory_bytes, host_bytes);
    machine.device_bytes = std::min(machine.device_bytes, usable);
  }
  machine.device_bytes /= std::max(machine.device.ranks_here, 1);
  return machine;
}

MemoryPlan plan_memory(const Config& config, const Footprint& weights, const Machine& machine,
                       const EngineOptions& options, std::optional<RequestSize> only_request) {
  check_options(config, machine.device, options);
  const auto [fair_context, most_context] = context_range(config, only_request);
  Setting setting{.slots = options.parallel,
                  .context = options.context_tokens.value_or(fair_context),
                  .offloaded_experts = options.offload_layers.value_or(0) * weights.experts,
                  .prefill_chunk = std::min(machine.device.prompt_chunk, kChunkStep)};
  const auto fits_memory = [&] {
    return plan_for(config, weights, machine, setting).device_bytes <= machine.device_bytes;
  };
  const auto cache_buffer_bytes = [&] {
    return largest_cache_buffer_bytes(config, capacity_for(config, setting).pages, {0, machine.ranks});
  };
  const auto fits = [&] { return fits_memory() && cache_buffer_bytes() <= machine.costs.largest_buffer_bytes; };
  // Lowers one number of the setting from `most`, step by step, until the plan fits or the number would pass `least`.
  const auto maximise = [&](int& number, int most, int least, int step) {
    number = most;
    while (!fits() && number - step >= least) number -= step;
  };
  const auto maximise_spare_tokens = [&](int most) {
    if (!options.prefix_cache) return;
    const int most_pages = std::min(setting.context / 4, most) / kPageTokens;
    maximise(setting.spare_tokens, most_pages * kPageTokens, 0, kPageTokens);
  };

  const int most_offloaded = options.offload_layers.value_or(machine.device.can_offload() ? config.layers() : 0);
  setting.offloads_vision = !fits_memory() && machine.device.can_offload() && config.vision;
  while (!fits_memory() && setting.offloaded_experts < most_offloaded * weights.experts) setting.offloaded_experts += 1;
  maximise(setting.prefill_chunk, machine.device.prompt_chunk, kChunkStep, kChunkStep);
  // A further pass costs every running request a step, and on a card that is most of a commit's time.
  if (machine.device.is_card)
    maximise(setting.commit_rows, setting.slots * config.canvas_length, 0, config.canvas_length);
  maximise_spare_tokens(2 * config.window);
  if (!options.context_tokens) {
    // Offloading makes just enough room for the fair context, so a step must not pass over that.
    const int least = fits() ? fair_context : kContextStep;
    maximise(setting.context, most_context, least, kContextStep);
    if (!fits()) setting.context = std::min(least, most_context);
  }
  maximise(setting.share_tokens, round_up(setting.context, kContextStep), kContextStep, kContextStep);
  maximise_spare_tokens(kMostSpareTokens);

  const MemoryPlan plan = plan_for(config, weights, machine, setting);
  if (!fits_memory()) refuse(plan, machine, options);
  if (!fits()) {
    fail(ErrorKind::device,
         "a layer's keys need {:.1f} GB, and the {} allocates at most {:.1f} at once; lower `context_tokens` or "
         "`parallel`",
         gigabytes(cache_buffer_bytes()), machine.device.name, gigabytes(machine.costs.largest_buffer_bytes));
  }
  if (const std::size_t in_host = weights.host_bytes(plan.offloading); in_host > machine.host_bytes) {
    fail(ErrorKind::device,
         "the offloaded weights need {:.1f} GB of the host's RAM beside the card ({}), and {:.1f} GB are free; use "
         "`quantize` or a smaller snapshot",
         gigabytes(in_host), machine.device.name, gigabytes(machine.host_bytes));
  }
  return plan;
}

std::string describe_plan(int context_tokens, int offloaded_layers) {
  std::string context = fmt::format("context of {} tokens", context_tokens);
  if (offloaded_layers == 0) return context;
  return fmt::format("{}, and {} layer{} worth of experts in host RAM", context, offloaded_layers,
                     offloaded_layers == 1 ? "'s" : "s'");
}

}  // namespace fresco
