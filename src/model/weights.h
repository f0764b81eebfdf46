#pragma once

#include <functional>
#include <numeric>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/config.h"
#include "checkpoint/tensor_source.h"
#include "model/shard.h"

namespace fresco {

using Gain = Buffer<const float>;

struct MlpWeights {
  Weight gate_up;
  Weight down;

  [[nodiscard]] MlpView view() const { return {gate_up.view, down.view}; }
};

struct LayerWeights {
  Gain input_norm;
  Weight qkv;
  Gain query_norm;
  Gain key_norm;
  Weight out;
  Gain attention_out_norm;

  Gain mlp_in_norm;
  MlpWeights mlp;
  Gain mlp_out_norm;

  Gain router_norm;
  Weight router;
  Gain expert_scales;
  Gain experts_in_norm;
  MlpWeights experts;
  Gain experts_out_norm;

  Gain feed_forward_norm;
  float prompt_scale;
  float canvas_scale;
};

struct VisionLayerWeights {
  Gain input_norm;
  Weight qkv;
  Gain query_norm;
  Gain key_norm;
  Weight out;
  Gain attention_out_norm;
  Gain mlp_in_norm;
  MlpWeights mlp;
  Gain mlp_out_norm;
};

struct VisionWeights {
  Weight patch_projection;
  Weight position_table;
  std::vector<VisionLayerWeights> layers;
  Gain pooled_bias;
  Gain pooled_scale;
  Weight projection;
};

/// The model in a backend's memory.
struct Weights {
  Shard shard;
  Weight embedding;  ///< The head too.
  Gain conditioning_norm;
  MlpWeights conditioning;
  std::vector<LayerWeights> layers;
  Gain final_norm;
  VisionWeights vision;  ///< Empty unless the config has a tower.
};

using LoadProgress = std::function<void(std::size_t loaded_bytes, std::size_t total_bytes)>;

/// What the weights will take in a backend.
struct Footprint {
  std::size_t bytes = 0;
  std::size_t vision_bytes = 0;
  std::size_t copied_bytes = 0;           ///< Of those, what other ranks hold too.
  std::vector<std::size_t> expert_bytes;  ///< [layer]

  /// Of the last `layers` layers, which are the ones that are offloaded.
  [[nodiscard]] std::size_t last_experts(int layers) const {
    return std::reduce(expert_bytes.end() - layers, expert_bytes.end());
  }
};

/// Checks every tensor's name, shape and type, and reads no matrix.
Footprint measure_weights(const Config& config, const TensorSource& source, const Shard& shard = {});

Weights load_weights(Backend& backend, const Config& config, const TensorSource& source, const Shard& shard = {},
                     int offloaded_layers = 0, const LoadProgress& progress = {});

}  // namespace fresco
