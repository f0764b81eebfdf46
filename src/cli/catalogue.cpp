#include "cli/catalogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "benchmark/layouts.h"
#include "checkpoint/synthetic.h"
#include "cli/commands.h"
#include "cli/inspection.h"
#include "cli/models.h"
#include "cli/terminal.h"
#include "runtime/devices.h"

namespace fresco::cli {
namespace {

constexpr int kLayers = 30;

constexpr auto kPublished = std::to_array<PublishedModel>({
    {"google/diffusiongemma-26B-A4B-it", "google", 51.6},
    {"RedHatAI/diffusiongemma-26B-A4B-it-FP8-dynamic", "fp8-dynamic", 27.2},
    {"mlx-community/diffusiongemma-26B-A4B-it-8bit", "mlx-8bit", 28.0},
    {"mlx-community/diffusiongemma-26B-A4B-it-4bit", "mlx-4bit", 16.5},
    {"cyankiwi/diffusiongemma-26B-A4B-it-AWQ-INT4", "awq", 17.2},
    {"RedHatAI/diffusiongemma-26B-A4B-it-NVFP4", "nvfp4-redhat", 18.0},
    {"nvidia/diffusiongemma-26B-A4B-it-NVFP4", "nvfp4-nvidia", 18.8},
    {"unsloth/diffusiongemma-26B-A4B-it-GGUF:Q8_0", "gguf-q8_0", 26.9, false},
    {"unsloth/diffusiongemma-26B-A4B-it-GGUF:Q4_K_M", "gguf-q4_k_m", 16.8, false},
});

std::optional<MemoryPlan> plan_for(const PublishedModel& model, const Machine& machine, const EngineOptions& options) {
  Config config = synthetic_config(kLayers);
  if (model.has_vision) config.vision = synthetic_vision_config();
  const SyntheticTensors shapes;
  const TensorsInLayout tensors(shapes, *std::ranges::find(published_layouts(), model.layout, &Layout::name));
  const Footprint weights =
      measure_weights(config, quantised(tensors, machine.device, options.quantize), {0, machine.ranks});
  return try_plan(config, weights, machine, options);
}

/// A card gets 8 bits if they fit whole, as FP8 if it has tensor cores for that. Otherwise the smallest is the fastest.
void advise(std::vector<CatalogueEntry>& entries, const DeviceTraits& device) {
  const auto entry = [&](std::string_view layout) -> CatalogueEntry& {
    return *std::ranges::find(entries, layout, [](const CatalogueEntry& each) { return each.model.layout; });
  };
  CatalogueEntry& eight_bits = entry(device.has_fp8 ? "fp8-dynamic" : "mlx-8bit");
  const bool fits_whole = device.is_card && eight_bits.plan && eight_bits.plan->offloading.experts == 0;
  CatalogueEntry& best = fits_whole ? eight_bits : entry("mlx-4bit");
  best.is_advised = best.plan.has_value();
}

std::string describe(const CatalogueEntry& entry) {
  const std::string fit =
      entry.plan ? describe_plan(entry.plan->context_tokens, entry.plan->offloaded_layers()) : "does not fit";
  return fmt::format("{} {:<47}{:>5.1f} GB  {}{}\n", entry.is_advised ? '*' : ' ', entry.model.name,
                     entry.model.download_gigabytes, fit, entry.model.has_vision ? "" : "; no images");
}

}  // namespace

std::vector<CatalogueEntry> catalogue_for(const Machine& machine, const EngineOptions& options) {
  std::vector<CatalogueEntry> entries;
  entries.reserve(kPublished.size());
  for (const PublishedModel& model : kPublished) entries.push_back({model, plan_for(model, machine, options)});
  advise(entries, machine.device);
  return entries;
}

ExitCode run(const ModelsCommand& command) {
  note_unused_card(command.engine);
  const Machine machine = Machine::of(open_backends(command.engine), command.engine);
  const std::vector<CatalogueEntry> entries = catalogue_for(machine, command.engine);
  std::string text = fmt::format("  {:<47}{:>8}  on the {} ({:.1f} GB free)\n", "checkpoint", "download",
                                 machine.device.name, gigabytes(machine.device_bytes));
  for (const CatalogueEntry& entry : entries) text += describe(entry);

  const auto advised = std::ranges::find_if(entries, &CatalogueEntry::is_advised);
  if (advised == entries.end()) {
    text += "\nNone suits this machine. `fresco chat` alone runs a small demo model.\n";
  } else {
    text += fmt::format("\n* suits this machine, going by size. To download and run it:\n\n  fresco chat -m {}{}\n",
                        advised->model.name, command.flags);
  }
  write_output(text);
  return kSuccess;
}

}  // namespace fresco::cli
