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

/// How much a model may take of a device. A `cap` includes what the driver holds for this process. Without one, some of
/// a card that others use is left to them. A GPU that shares the host's RAM is also bound by `host_bytes`, which is the
/// free RAM.
std::size_t usable_bytes(const DeviceTraits& device, const MemoryUse& memory, const MemoryCosts& costs,
                         std::optional<std::size_t> cap, std::size_t host_bytes);

/// The memory that a model may use, and what its backend will need of that.
struct Machine {
  DeviceTraits device;
  std::size_t device_bytes = 0;  ///< For each rank.
  std::size_t host_bytes = 0;    ///< For each rank.
  int ranks = 1;
  MemoryCosts costs;

  /// Measures what is usable now.
  static Machine of(const Backends& backends, const EngineOptions& options);
};

/// The plan for the first rank, which needs the most memory.
struct MemoryPlan {
  int context_tokens = 0;
  Offloading offloading;
  int prefill_chunk = 0;  ///< The most rows of prompts in one pass. `capacity` may have room for more rows of commits.
  Capacity capacity;
  Footprint weights;
  std::size_t cache_bytes = 0;
  std::size_t buffer_bytes = 0;   ///< The activations, and the state of canvases.
  std::size_t scratch_bytes = 0;  ///< The backend's working memory.
  std::size_t device_bytes = 0;   ///< The sum of these, the weights that are not offloaded, and the backend's overhead.

  /// How many layers' worth of experts are offloaded, rounded up.
  [[nodiscard]] int offloaded_layers() const { return ceil_div(offloading.experts, weights.experts); }
};

/// The one request that a model is loaded for.
struct RequestSize {
  int prompt_tokens = 0;
  std::optional<int> reply_tokens;
};

/// Fits the model into the machine before anything is allocated. What `options` leave open is decided in this order:
///
/// 1. The least offloading that leaves room for a context of 8,192 tokens: first the vision tower, and then experts.
///    A GPU that shares the host's RAM offloads nothing.
/// 2. The largest prefill chunk, up to the one that the device prefers.
/// 3. On a card, room for every slot to commit a block in the same pass.
/// 4. Room for two sliding windows in the prefix cache.
/// 5. The longest context, but no more than `only_request` can use.
/// 6. More global pages, up to a whole context for each slot. Until here, slots beyond the second have 2,048 tokens
/// each.
/// 7. More room for the prefix cache.
///
/// If nothing fits, it throws an `Error` that gives the bytes needed and the bytes free.
MemoryPlan plan_memory(const Config& config, const Footprint& weights, const Machine& machine,
                       const EngineOptions& options, std::optional<RequestSize> only_request = {});

/// "context of N tokens", and the offloaded experts if there are any.
std::string describe_plan(int context_tokens, int offloaded_layers);

}  // namespace fresco
