// What can be said of a model without loading it.
#pragma once

#include <filesystem>

#include "runtime/memory_plan.h"

namespace fresco {

struct Inspection {
  std::string layout;
  Config config;
  int tensors = 0;
  std::vector<std::string> unused_tensors;
  std::size_t stored_bytes = 0;
  Footprint weights;
  Footprint first_rank;  ///< The weights of rank 0. No other rank holds more.
  bool fits = false;
  std::string fit;  ///< How it fits the machine, and which quantization would fit better. It starts with a verb.
};

/// Works like `plan_memory`, but returns nothing if the model does not fit.
std::optional<MemoryPlan> try_plan(const Config& config, const Footprint& weights, const Machine& machine,
                                   const EngineOptions& options);

Inspection inspect(const std::filesystem::path& model, const EngineOptions& options);

}  // namespace fresco
