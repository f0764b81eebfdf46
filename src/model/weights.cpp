#include "model/weights.h"

#include <fmt/format.h>

namespace fresco {
namespace {

/// The table of tensor names and shapes. Without a backend it only counts.
class Loader {
 public:
  Loader(const Config& config, const TensorSource& source, Backend* backend, std::function<void(std::size_t)> on_bytes)
      : config_(config), source_(source), backend_(backend), on_bytes_(std::move(on_bytes)) {}

  Weights load() {
    const std::string root = "model.decoder.";
    Weights weights{
        .embedding = place(projection(root + "embed_tokens", config_.vocabulary, config_.hidden)),
        .conditioning_norm = norm(root + "self_conditioning.pre_norm"),
        .conditioning = mlp(root + "self_conditioning.", "", config_.hidden, config_.mlp_width),
        .final_norm = norm(root + "norm"),
    };
    for (int index = 0; index < config_.layers(); ++index) weights.layers.push_back(layer(index));
    if (config_.vision) weights.vision = vision(*config_.vision);
    return weights;
  }

 private:
  LayerWeights layer(int index) {
    const std::string at = fmt::format("model.decoder.layers.{}.", index);
    const std::string in_encoder = fmt::format("model.encoder.language_model.layers.{}.", index);
    const int hidden = config_.hidden;
    const int experts = config_.experts;
    const int width = config_.expert_width;
    const int head_size = config_.attention(index).head_size;
    const int query_width = config_.heads * head_size;
    const int kv_width = config_.attention(index).kv_heads * head_size;

    std::vector qkv{projection(at + "self_attn.q_proj", query_width, hidden),
                    projection(at + "self_attn.k_proj", kv_width, hidden)};
    if (!config_.layer_is_global[index]) qkv.push_back(projection(at + "self_attn.v_proj", kv_width, hidden));
    return {
        .input_norm = norm(at + "input_layernorm"),
        .qkv = place(Matrix::stack(qkv)),
        .query_norm = gain(at + "self_attn.q_norm.weight", head_size),
        .key_norm = gain(at + "self_attn.k_norm.weight", head_size),
        .out = place(projection(at + "self_attn.o_proj", hidden, query_width)),
        .attention_out_norm = norm(at + "post_attention_layernorm"),
        .mlp_in_norm = norm(at + "pre_feedforward_layernorm"),
        .mlp = mlp(at + "mlp.", "", hidden, config_.mlp_width),
        .mlp_out_norm = norm(at + "post_feedforward_layernorm_1"),
        .router_norm = gain(at + "router.scale", hidden),
        .router = place(projection(at + "router.proj", experts, hidden)),
        .expert_scales = gain(at + "router.per_expert_scale", experts),
        .experts_in_norm = norm(at + "pre_feedforward_layernorm_2"),
        .experts = {place(source_.matrix(at + "experts.gate_up_proj", {experts, 2LL * width, hidden})),
                    place(source_.matrix(at + "experts.down_proj", {experts, hidden, width}))},
        .experts_out_norm = norm(at + "post_feedforward_layernorm_2"),
        .feed_forward_norm = norm(at + "post_feedforward_layernorm"),
        .prompt_scale = source_.vector(in_encoder + "layer_scalar", 1).front(),
        .canvas_scale = source_.vector(at + "layer_scalar", 1).front(),
    };
  }

  VisionWeights vision(const VisionConfig& config) {
    const std::string root = "model.encoder.vision_tower.";
    const int hidden = config.hidden;
    VisionWeights weights{
        .patch_projection = place(projection(root + "patch_embedder.input_proj", hidden, kPatchValues)),
        .position_table =
            place(source_.matrix(root + "patch_embedder.position_embedding_table", {2, config.positions, hidden})),
        .pooled_bias = gain(root + "std_bias", hidden),
        .pooled_gain = gain(root + "std_scale", hidden),
        .projection = place(projection("model.encoder.embed_vision.embedding_projection", config_.hidden, hidden)),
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
        .input_norm = gain(at + "input_layernorm.weight", hidden),
        .qkv = place(Matrix::stack({heads("q_proj"), heads("k_proj"), heads("v_proj")})),
        .query_norm = gain(at + "self_attn.q_norm.weight", kPatchHeadSize),
        .key_norm = gain(at + "self_attn.k_norm.weight", kPatchHeadSize),
        .out = place(projection(at + "self_attn.o_proj.linear", hidden, width)),
        .attention_out_norm = gain(at + "post_attention_layernorm.weight", hidden),
        .mlp_in_norm = gain(at + "pre_feedforward_layernorm.weight", hidden),
        .mlp = mlp(at + "mlp.", ".linear", hidden, config.mlp_width),
        .mlp_out_norm = gain(at + "post_feedforward_layernorm.weight", hidden),
    };
  }

  MlpWeights mlp(const std::string& at, const std::string& suffix, int hidden, int width) {
    return {place(Matrix::stack({projection(at + "gate_proj" + suffix, width, hidden),
                                 projection(at + "up_proj" + suffix, width, hidden)})),
            place(projection(at + "down_proj" + suffix, hidden, width))};
  }

  [[nodiscard]] Matrix projection(const std::string& module, int outputs, int inputs) const {
    return source_.matrix(module + ".weight", {outputs, inputs});
  }

  Weight place(const Matrix& matrix) {
    const Weight weight = backend_ != nullptr ? backend_->upload(matrix) : Weight{};
    on_bytes_(matrix.bytes());
    return weight;
  }

  Gain norm(const std::string& module) { return gain(module + ".weight", config_.hidden); }

  Gain gain(const std::string& name, int size) {
    const std::vector<float> values = source_.vector(name, size);
    on_bytes_(values.size() * sizeof(float));
    return backend_ != nullptr ? backend_->copy_in(values) : nullptr;
  }

  const Config& config_;
  const TensorSource& source_;
  Backend* backend_;
  std::function<void(std::size_t)> on_bytes_;
};

}  // namespace

std::size_t weight_bytes(const Config& config, const TensorSource& source) {
  std::size_t total = 0;
  Loader(config, source, nullptr, [&](std::size_t bytes) { total += bytes; }).load();
  return total;
}

Weights load_weights(Backend& backend, const Config& config, const TensorSource& source, const LoadProgress& progress) {
  const std::size_t total = weight_bytes(config, source);
  std::size_t loaded = 0;
  const auto report = [&](std::size_t bytes) {
    loaded += bytes;
    if (progress) progress(loaded, total);
  };
  return Loader(config, source, &backend, report).load();
}

}  // namespace fresco
