#pragma once

#include <array>
#include <string>

#include "checkpoint/quantised.h"
#include "fresco/options.h"
#include "model/model.h"

namespace fresco {

inline constexpr auto kQuantizations =
    std::to_array<std::pair<const char*, Quantization>>({{"fp8", Quantization::fp8},
                                                         {"int8", Quantization::int8},
                                                         {"int4", Quantization::int4},
                                                         {"nvfp4", Quantization::nvfp4},
                                                         {"int3", Quantization::int3}});

inline QuantisedTensors quantised(const TensorSource& tensors, const DeviceTraits& device, Quantization quantization) {
  return {tensors, Recipe::of(quantization, device.has_fp8)};
}

/// What there is to spend.
struct Machine {
  DeviceTraits device;
  std::size_t device_bytes = 0;  ///< For each rank.
  std::size_t host_bytes = 0;
  int ranks = 1;

  /// As it is now, within `options.gpu_memory_bytes`.
  static Machine of(const Backends& backends, const EngineOptions& options);
};

/// Of the first rank, which needs the most.
struct MemoryPlan {
  int context_tokens = 0;
  int offloaded_layers = 0;
  Capacity capacity;
  Footprint weights;
  std::size_t cache_bytes = 0;
  std::size_t device_bytes = 0;  ///< All that it needs there.
};

/// Fits the model into the machine, before anything is spent. What `options` leave open is settled in this order: as
/// few offloaded layers as leave room for a fair context, then full prompt chunks, two spare windows for the prefix
/// cache, as much context as fits, and more for the cache. Throws an `Error` with the bytes needed and free if nothing
/// fits.
MemoryPlan plan_memory(const Config& config, const Footprint& weights, const Machine& machine,
                       const EngineOptions& options);

/// "context of N tokens", and the offloaded layers if there are any.
std::string describe_plan(int context_tokens, int offloaded_layers);

}  // namespace fresco
