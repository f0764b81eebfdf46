// The weights in a backend's memory. Members have the names of the checkpoint's modules.
#pragma once

#include <functional>
#include <numeric>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/config.h"
#include "checkpoint/tensor_source.h"
#include "model/deltas.h"
#include "model/shard.h"

namespace fresco {

using NormWeight = Buffer<const float>;

struct MlpWeights {
  Weight gate_up;
  Weight down;

  [[nodiscard]] MlpView view() const { return {gate_up.view, down.view}; }
};

struct AttentionWeights {
  Weight qkv_proj;  ///< The rows of `q_proj`, `k_proj` and, if the layer has one, `v_proj`.
  NormWeight q_norm;
  NormWeight k_norm;
  Weight o_proj;
};

struct RouterWeights {
  NormWeight scale;
  Weight proj;
  Buffer<const float> per_expert_scale;
};

struct LayerWeights {
  NormWeight input_layernorm;
  AttentionWeights self_attn;
  NormWeight post_attention_layernorm;

  NormWeight pre_feedforward_layernorm;
  MlpWeights mlp;
  NormWeight post_feedforward_layernorm_1;

  RouterWeights router;
  NormWeight pre_feedforward_layernorm_2;
  MlpWeights experts;
  NormWeight post_feedforward_layernorm_2;

  NormWeight post_feedforward_layernorm;
  float encoder_layer_scalar;  ///< For every row that is not on a canvas.
  float decoder_layer_scalar;  ///< For canvas rows.
};

struct VisionLayerWeights {
  NormWeight input_layernorm;
  AttentionWeights self_attn;
  NormWeight post_attention_layernorm;
  NormWeight pre_feedforward_layernorm;
  MlpWeights mlp;
  NormWeight post_feedforward_layernorm;
};

struct VisionWeights {
  Weight input_proj;
  Weight position_embedding_table;
  std::vector<VisionLayerWeights> layers;
  Buffer<const float> std_bias;
  Buffer<const float> std_scale;
  Weight embedding_projection;
};

struct SelfConditioningWeights {
  NormWeight pre_norm;
  MlpWeights mlp;
};

struct Weights {
  Shard shard;
  Weight embed_tokens;                        ///< It is also the LM head.
  SelfConditioningWeights self_conditioning;  ///< Empty for Gemma 4.
  std::vector<LayerWeights> layers;
  NormWeight norm;       ///< The final one, before the head.
  VisionWeights vision;  ///< Empty unless the config has a tower.
  Deltas deltas;
};

using LoadProgress = std::function<void(std::size_t loaded_bytes, std::size_t total_bytes)>;

/// What has no room on a card, and waits in host RAM.
struct Offloading {
  int experts = 0;  ///< Over all layers.
  /// Those experts are spread evenly over this many of the last layers. Such a layer has a copy of all its experts in
  /// host RAM.
  int layers = 0;
  bool vision = false;

  /// How many experts a layer lacks.
  [[nodiscard]] int experts_of(int layer, int all_layers) const {
    const int index = layer - (all_layers - layers);
    return index < 0 ? 0 : (experts + index) / layers;
  }
};

/// The memory that one rank's weights will take.
struct Footprint {
  std::size_t bytes = 0;
  std::size_t vision_bytes = 0;           ///< The part of `bytes` that is the vision tower.
  std::size_t vision_matrix_bytes = 0;    ///< The part of that which can wait in host RAM.
  std::size_t copied_bytes = 0;           ///< The part of `bytes` that other ranks hold too.
  std::size_t delta_bytes = 0;            ///< The part of `bytes` that is LoRA adapters.
  int lora_rank = 0;                      ///< Their largest rank, with its padding.
  int experts = 0;                        ///< In each layer.
  std::vector<std::size_t> expert_bytes;  ///< [layer]

  /// The bytes of the routed experts in the last `layers` layers.
  [[nodiscard]] std::size_t last_experts(int layers) const {
    return std::reduce(expert_bytes.end() - layers, expert_bytes.end());
  }

  /// [layer]: the bytes of the experts that it lacks.
  [[nodiscard]] std::vector<std::size_t> lacking_bytes(const Offloading& offloading) const;
  [[nodiscard]] std::size_t device_bytes(const Offloading& offloading) const;
  [[nodiscard]] std::size_t host_bytes(const Offloading& offloading) const;
};

/// Checks every tensor's name, shape and type, and reads no matrix.
Footprint measure_weights(const Config& config, const TensorSource& source, const Shard& shard = {},
                          std::span<const AdapterTensors> adapters = {});

Weights load_weights(Backend& backend, const Config& config, const TensorSource& source, const Shard& shard = {},
                     const Offloading& offloading = {}, const LoadProgress& progress = {},
                     std::span<const AdapterTensors> adapters = {});

}  // namespace fresco
