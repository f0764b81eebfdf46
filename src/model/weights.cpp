#include "model/weights.h"

#include <fmt/format.h>

#include <algorithm>

namespace fresco {
namespace {

using Use = WeightRole::Use;

Matrix zeros(int rows, int columns) {
  return {rows, columns, kBf16, [](int /*row*/, EncodedRow& out) { std::ranges::fill(out.codes, 0); }};
}

/// The table of tensor names and shapes. Without a backend it only checks the tensors and counts their bytes.
class Loader {
 public:
  struct Target {
    Backend* backend = nullptr;
    Offloading offloading;
    std::function<void(std::size_t loaded_bytes)> on_progress;
  };

  Loader(const Config& config, const TensorSource& source, const Shard& shard, Target target)
      : config_(config), source_(source), shard_(shard), target_(std::move(target)) {}

  /// It is complete after `load`.
  [[nodiscard]] const Footprint& footprint() const { return footprint_; }

  Weights load(std::span<const AdapterTensors> adapters) {
    const std::string root = "model.decoder.";
    Weights weights{.shard = shard_,
                    .embed_tokens = upload(projection(root + "embed_tokens", config_.vocabulary, config_.hidden)),
                    .norm = norm(root + "norm", config_.hidden)};
    if (!config_.is_gemma4) {
      weights.self_conditioning = {
          .pre_norm = norm(root + "self_conditioning.pre_norm", config_.hidden),
          .mlp = upload_mlp(whole_mlp(root + "self_conditioning.", "", config_.hidden, config_.mlp_width))};
    }
    for (int index = 0; index < config_.layers(); ++index) weights.layers.push_back(layer(index));
    const std::size_t text_bytes = footprint_.bytes;
    if (config_.vision) weights.vision = vision(*config_.vision);
    footprint_.vision_bytes = footprint_.bytes - text_bytes;
    footprint_.copied_bytes = footprint_.bytes - unshared_bytes_;
    weights.deltas = load_deltas(target_.backend, config_, adapters, shard_);
    footprint_.delta_bytes = weights.deltas.bytes;
    footprint_.lora_rank = weights.deltas.max_rank;
    count(weights.deltas.bytes);
    return weights;
  }

 private:
  struct AttentionProjections {
    Matrix qkv;
    Matrix out;
  };

  struct MlpMatrices {
    Matrix gate_up;
    Matrix down;
  };

  LayerWeights layer(int index) {
    const std::string at = fmt::format("model.decoder.layers.{}.", index);
    const std::string in_encoder =
        config_.is_gemma4 ? at : fmt::format("model.encoder.language_model.layers.{}.", index);
    const int hidden = config_.hidden;
    // `fresco quantize` writes tensors in the order in which they are read here.
    const AttentionProjections projections = attention_projections(at + "self_attn.", index);
    const int head_size = config_.attention(index).head_size;
    return {
        .input_layernorm = norm(at + "input_layernorm", hidden),
        .self_attn = {.qkv_proj = upload(projections.qkv, {Use::projection}),
                      .q_norm = norm(at + "self_attn.q_norm", head_size),
                      .k_norm = norm(at + "self_attn.k_norm", head_size),
                      .o_proj = upload(projections.out, {Use::projection})},
        .post_attention_layernorm = norm(at + "post_attention_layernorm", hidden),
        .pre_feedforward_layernorm = norm(at + "pre_feedforward_layernorm", hidden),
        .mlp = dense_mlp(at + "mlp."),
        .post_feedforward_layernorm_1 = norm(at + "post_feedforward_layernorm_1", hidden),
        .router = {.scale = vector(at + "router.scale", hidden),
                   .proj = upload(projection(at + "router.proj", config_.experts, hidden)),
                   .per_expert_scale = vector(at + "router.per_expert_scale", config_.experts)},
        .pre_feedforward_layernorm_2 = norm(at + "pre_feedforward_layernorm_2", hidden),
        .experts = routed_experts(at + "experts.", index),
        .post_feedforward_layernorm_2 = norm(at + "post_feedforward_layernorm_2", hidden),
        .post_feedforward_layernorm = norm(at + "post_feedforward_layernorm", hidden),
        .encoder_layer_scalar = source_.vector(in_encoder + "layer_scalar", 1).front(),
        .decoder_layer_scalar = source_.vector(at + "layer_scalar", 1).front(),
    };
  }

  /// The parts of the projections that serve this rank's heads.
  AttentionProjections attention_projections(const std::string& at, int layer) {
    const AttentionConfig& sizes = config_.attention(layer);
    const int head_size = sizes.head_size;
    const Slice heads = shard_.of(config_.heads);
    const Slice kv_heads = shard_.kv_heads(sizes);
    const auto own_heads = [&](const char* name, int all_heads, const Slice& own) {
      const Matrix whole = projection(at + name, all_heads * head_size, config_.hidden);
      const Matrix part = whole.some_rows(own.first * head_size, own.count * head_size);
      return all_heads >= shard_.ranks ? unshared(part) : part;
    };
    std::vector qkv{own_heads("q_proj", config_.heads, heads), own_heads("k_proj", sizes.kv_heads, kv_heads)};
    if (!config_.layer_is_global[layer]) qkv.push_back(own_heads("v_proj", sizes.kv_heads, kv_heads));
    const Matrix whole_o_proj = projection(at + "o_proj", config_.hidden, config_.heads * head_size);
    const Matrix o_proj = unshared(whole_o_proj.some_columns(heads.first * head_size, heads.count * head_size));
    return {Matrix::stack(qkv), o_proj};
  }

  MlpWeights dense_mlp(const std::string& at) {
    const Slice own = shard_.mlp_channels(config_.mlp_width);
    if (own.count == 0) {
      // Kernels take no empty matrix, so a rank without channels gets a narrow MLP of zeros.
      return upload_mlp({zeros(2 * kLargestGroup, config_.hidden), zeros(config_.hidden, kLargestGroup)});
    }
    const auto own_rows = [&](const char* name) {
      return projection(at + name, config_.mlp_width, config_.hidden).some_rows(own.first, own.count);
    };
    const Matrix gate_up = Matrix::stack({own_rows("gate_proj"), own_rows("up_proj")});
    const Matrix whole_down = projection(at + "down_proj", config_.hidden, config_.mlp_width);
    return upload_mlp({unshared(gate_up), unshared(whole_down.some_columns(own.first, own.count))});
  }

  MlpWeights routed_experts(const std::string& at, int layer) {
    const Slice own = shard_.of(config_.experts);
    const auto own_experts = [&](const char* name, int rows, int columns) {
      const Matrix whole = matrix(at + name, {config_.experts, rows, columns});
      return unshared(whole.some_rows(own.first * rows, own.count * rows));
    };
    const Matrix gate_up = own_experts("gate_up_proj", 2 * config_.expert_width, config_.hidden);
    const Matrix down = own_experts("down_proj", config_.hidden, config_.expert_width);
    footprint_.expert_bytes.push_back(gate_up.bytes() + down.bytes());
    footprint_.experts = own.count;
    const int lacking = std::min(target_.offloading.experts_of(layer, config_.layers()), own.count);
    if (lacking == 0) return upload_mlp({gate_up, down}, own.count);
    const auto weights = target_.backend->upload_offloaded(gate_up, down, own.count, own.count - lacking);
    count(gate_up.bytes() + down.bytes());
    return {weights.first, weights.second};
  }

  VisionWeights vision(const VisionConfig& config) {
    const std::string root = "model.encoder.vision_tower.";
    const int hidden = config.hidden;
    VisionWeights weights{
        .input_proj = upload_for_tower(projection(root + "patch_embedder.input_proj", hidden, kPatchValues)),
        .position_embedding_table =
            upload(matrix(root + "patch_embedder.position_embedding_table", {2, config.positions, hidden})),
        .std_bias = vector(root + "std_bias", hidden),
        .std_scale = vector(root + "std_scale", hidden),
        .embedding_projection =
            upload_for_tower(projection("model.encoder.embed_vision.embedding_projection", config_.hidden, hidden)),
    };
    for (int index = 0; index < config.layers; ++index) {
      weights.layers.push_back(vision_layer(config, fmt::format("{}encoder.layers.{}.", root, index)));
    }
    return weights;
  }

  VisionLayerWeights vision_layer(const VisionConfig& config, const std::string& at) {
    const int hidden = config.hidden;
    const int width = config.heads * kPatchHeadSize;
    const auto heads = [&](const char* name) {
      return projection(at + "self_attn." + name + ".linear", width, hidden);
    };
    return {
        .input_layernorm = norm(at + "input_layernorm", hidden),
        .self_attn = {.qkv_proj = upload_for_tower(Matrix::stack({heads("q_proj"), heads("k_proj"), heads("v_proj")})),
                      .q_norm = norm(at + "self_attn.q_norm", kPatchHeadSize),
                      .k_norm = norm(at + "self_attn.k_norm", kPatchHeadSize),
                      .o_proj = upload_for_tower(projection(at + "self_attn.o_proj.linear", hidden, width))},
        .post_attention_layernorm = norm(at + "post_attention_layernorm", hidden),
        .pre_feedforward_layernorm = norm(at + "pre_feedforward_layernorm", hidden),
        .mlp = upload_tower_mlp(whole_mlp(at + "mlp.", ".linear", hidden, config.mlp_width)),
        .post_feedforward_layernorm = norm(at + "post_feedforward_layernorm", hidden),
    };
  }

  /// An MLP that is not sharded.
  MlpMatrices whole_mlp(const std::string& at, const std::string& suffix, int hidden, int width) {
    const Matrix gate = projection(at + "gate_proj" + suffix, width, hidden);
    const Matrix up = projection(at + "up_proj" + suffix, width, hidden);
    const Matrix down = projection(at + "down_proj" + suffix, hidden, width);
    return {Matrix::stack({gate, up}), down};
  }

  /// Counts `part` as one that no other rank holds.
  Matrix unshared(Matrix part) {
    unshared_bytes_ += part.bytes();
    return part;
  }

  [[nodiscard]] Matrix projection(const std::string& module, int outputs, int inputs) const {
    return matrix(module + ".weight", {outputs, inputs});
  }

  /// The matrix, in an encoding that kernels can run.
  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const {
    const Matrix stored = source_.matrix(name, shape);
    return stored.recoded(stays_bf16(name) ? kBf16 : runnable(stored.encoding()));
  }

  Weight upload(const Matrix& matrix, const WeightRole& role = {}) {
    const Weight weight = target_.backend != nullptr ? target_.backend->upload(matrix, role) : Weight{};
    count(matrix.bytes());
    return weight;
  }

  MlpWeights upload_mlp(const MlpMatrices& mlp, int experts = 1) {
    return {upload(mlp.gate_up, {Use::gate_up, experts}), upload(mlp.down, {Use::down, experts})};
  }

  Weight upload_for_tower(const Matrix& matrix) {
    footprint_.vision_matrix_bytes += matrix.bytes();
    return upload(matrix, {.offloaded = target_.offloading.vision});
  }

  MlpWeights upload_tower_mlp(const MlpMatrices& mlp) {
    return {upload_for_tower(mlp.gate_up), upload_for_tower(mlp.down)};
  }

  void count(std::size_t bytes) {
    footprint_.bytes += bytes;
    if (target_.on_progress) target_.on_progress(footprint_.bytes);
  }

  NormWeight norm(const std::string& module, int size) { return vector(module + ".weight", size); }

  Buffer<const float> vector(const std::string& name, int size) {
    const std::vector<float> values = source_.vector(name, size);
    count(values.size() * sizeof(float));
    return target_.backend != nullptr ? target_.backend->copy_in(values) : nullptr;
  }

  const Config& config_;
  const TensorSource& source_;
  Shard shard_;
  Target target_;
  std::size_t unshared_bytes_ = 0;
  Footprint footprint_;
};

}  // namespace

std::vector<std::size_t> Footprint::lacking_bytes(const Offloading& offloading) const {
  const auto layers = static_cast<int>(expert_bytes.size());
  std::vector<std::size_t> lacking(layers);
  for (int layer = 0; layer < layers; ++layer) {
    lacking[layer] = expert_bytes[layer] / experts * std::min(offloading.experts_of(layer, layers), experts);
  }
  return lacking;
}

std::size_t Footprint::device_bytes(const Offloading& offloading) const {
  const std::vector<std::size_t> lacking = lacking_bytes(offloading);
  return bytes - std::reduce(lacking.begin(), lacking.end()) - (offloading.vision ? vision_matrix_bytes : 0);
}

std::size_t Footprint::host_bytes(const Offloading& offloading) const {
  return last_experts(offloading.layers) + (offloading.vision ? vision_matrix_bytes : 0);
}

Footprint measure_weights(const Config& config, const TensorSource& source, const Shard& shard,
                          std::span<const AdapterTensors> adapters) {
  check_ranks(config, shard.ranks);
  Loader loader(config, source, shard, {});
  loader.load(adapters);
  return loader.footprint();
}

Weights load_weights(Backend& backend, const Config& config, const TensorSource& source, const Shard& shard,
                     const Offloading& offloading, const LoadProgress& progress,
                     std::span<const AdapterTensors> adapters) {
  const Footprint footprint = measure_weights(config, source, shard, adapters);
  backend.reserve(footprint.device_bytes(offloading));
  const auto report = [&](std::size_t loaded) {
    if (progress) progress(loaded, footprint.bytes);
  };
  Loader loader(config, source, shard, {&backend, offloading, report});
  return loader.load(adapters);
}

}  // namespace fresco
