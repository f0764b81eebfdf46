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
        .conditioning = mlp(root + "self_conditioning."),
        .final_norm = norm(root + "norm"),
    };
    for (int index = 0; index < config_.layers(); ++index) weights.layers.push_back(layer(index));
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
        .mlp = mlp(at + "mlp."),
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

  MlpWeights mlp(const std::string& at) {
    const int width = config_.mlp_width;
    return {place(Matrix::stack({projection(at + "gate_proj", width, config_.hidden),
                                 projection(at + "up_proj", width, config_.hidden)})),
            place(projection(at + "down_proj", config_.hidden, width))};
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
