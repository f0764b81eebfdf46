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
  std::string fit;
};

Inspection inspect(const std::filesystem::path& model, const EngineOptions& options);

/// Says whether and how a model fits the machine, and which quantization would fit better. The text starts with a verb.
std::string describe_fit(const Config& config, const Footprint& weights, const Machine& machine,
                         const EngineOptions& options);

/// Works like `describe_fit`, for a model of which only the shape and the size of its files are known.
std::string foresee_fit(const Config& config, std::size_t stored_bytes, const EngineOptions& options);

}  // namespace fresco
