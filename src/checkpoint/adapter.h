// Reads LoRA adapters in PEFT's format.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "quant/matrix.h"

namespace fresco {

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

inline constexpr int kMaxLoraRank = 512;

/// What an adapter adds to one module's matrix: the product `b a`. Both are finite and in bf16.
struct LowRankDelta {
  Matrix a;  ///< [rank][inputs]
  Matrix b;  ///< [outputs][rank], times the module's scale.
};

/// An adapter that is known to fit a model.
struct AdapterTensors {
  /// By the module's name within the text model, such as `layers.3.mlp.up_proj`.
  using Deltas = std::map<std::string, std::shared_ptr<const LowRankDelta>>;

  /// An adapter that was trained on one stack of layers has the same objects in both.
  Deltas encoder;
  Deltas decoder;
};

struct ModuleShape {
  int outputs;
  int inputs;
};

/// The modules that can take a delta, by the same names.
std::map<std::string, ModuleShape> adaptable_modules(const Config& config);

/// Checks all of an adapter's settings and tensors. Throws an `Error` that names the first one which fresco cannot
/// honour.
AdapterTensors read_adapter(const std::filesystem::path& folder, const Config& config);

/// The same for each adapter, after checking their names.
std::vector<AdapterTensors> read_adapters(const std::vector<Adapter>& adapters, const Config& config);

}  // namespace fresco
