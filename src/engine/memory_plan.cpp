#include "engine/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "schedule/pages.h"

namespace fresco {
namespace {

/// A default context is not lowered past this.
constexpr int kLeastContext = 2048;

/// An upper bound on activations and on what backends keep for themselves.
std::size_t working_bytes(const Config& config, int prompt_rows) {
  constexpr std::size_t kLibraryBytes = 256U << 20U;
  const int attention_width = config.heads * std::max(config.sliding.head_size, config.global.head_size);
  const int row_floats = (config.top_k + 6) * config.hidden + 4 * attention_width + 3 * config.mlp_width;
  const std::size_t floats =
      area(prompt_rows + config.canvas_length, row_floats) + 2 * area(config.canvas_length, config.vocabulary);
  return floats * sizeof(float) + kLibraryBytes + (config.vision ? VisionTower::working_bytes(*config.vision) : 0);
}

/// The last canvas may reach past the context's end; its extra rows are dropped.
MemoryPlan plan_for(const Config& config, std::size_t weight_bytes, int prompt_chunk, int context) {
  MemoryPlan plan{.context_tokens = context, .weight_bytes = weight_bytes};
  plan.capacity.prompt_rows = std::min(std::max(prompt_chunk, config.vision ? kImageBudgets.back() : 0), context);
  const int positions = context + config.canvas_length;
  const int in_window = config.window + std::max(plan.capacity.prompt_rows, config.canvas_length);
  plan.capacity.pages = {PageTable::pages_spanning(std::min(positions, in_window)), ceil_div(positions, kPageTokens)};
  for (const Pool pool : {kSlidingPool, kGlobalPool}) {
    plan.cache_bytes += plan.capacity.pages[pool] * Model::page_bytes(config, pool);
  }
  return plan;
}

}  // namespace

MemoryPlan plan_memory(const Config& config, std::size_t weight_bytes, const DeviceTraits& device,
                       std::size_t free_bytes, std::optional<int> context_tokens) {
  if (context_tokens && (*context_tokens < 1 || *context_tokens > config.context)) {
    fail(ErrorKind::invalid, "the context size is {}; this model takes 1 to {} tokens", *context_tokens,
         config.context);
  }
  const auto needed_bytes = [&](const MemoryPlan& plan) {
    return plan.weight_bytes + plan.cache_bytes + working_bytes(config, plan.capacity.prompt_rows);
  };
  MemoryPlan plan = plan_for(config, weight_bytes, device.prompt_chunk, context_tokens.value_or(config.context));
  while (!context_tokens && needed_bytes(plan) > free_bytes && plan.context_tokens >= 2 * kLeastContext) {
    plan = plan_for(config, weight_bytes, device.prompt_chunk, plan.context_tokens - kLeastContext);
  }
  if (needed_bytes(plan) > free_bytes) {
    const bool context_is_the_cause =
        needed_bytes(plan_for(config, weight_bytes, device.prompt_chunk, 1)) <= free_bytes;
    fail(ErrorKind::device,
         "the model needs {:.1f} GB ({:.1f} for weights, {:.1f} for a context of {} tokens), and {:.1f} GB "
         "are free "
         "on the device ({}); {}",
         gigabytes(needed_bytes(plan)), gigabytes(weight_bytes), gigabytes(plan.cache_bytes), plan.context_tokens,
         gigabytes(free_bytes), device.name,
         context_is_the_cause ? "lower the context size" : "free some memory, or choose another device");
  }
  return plan;
}

}  // namespace fresco
