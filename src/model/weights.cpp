#include "model/weights.h"

#include <fmt/format.h>

#include <algorithm>

namespace fresco {
namespace {

/// The table of tensor names and shapes. Without a backend it only counts.
class Loader {
 public:
  struct Target {
    Backend* backend = nullptr;
    int offloaded_layers = 0;
    std::function<void(std::size_t loaded_bytes)> on_progress;
  };

  Loader(const Config& config, const TensorSource& source, const Shard& shard, Target target)
      : config_(config), source_(source), shard_(shard), target_(std::move(target)) {}

  /// Of what has been loaded.
  [[nodiscard]] const Footprint& footprint() const { return footprint_; }

  Weights load() {
    const std::string root = "model.decoder.";
    Weights weights{.shard = shard_,
                    .embedding = place(projection(root + "embed_tokens", config_.vocabulary, config_.hidden)),
                    .final_norm = norm(root + "norm")};
    if (!config_.is_gemma4) {
      weights.conditioning_norm = norm(root + "self_conditioning.pre_norm");
      weights.conditioning = mlp(root + "self_conditioning.", "", config_.hidden, config_.mlp_width);
    }
    for (int index = 0; index < config_.layers(); ++index) weights.layers.push_back(layer(index));
    const std::size_t text_bytes = footprint_.bytes;
    if (config_.vision) weights.vision = vision(*config_.vision);
    footprint_.vision_bytes = footprint_.bytes - text_bytes;
    footprint_.copied_bytes = footprint_.bytes - split_bytes_;
    return weights;
  }

 private:
  LayerWeights layer(int index) {
    const std::string at = fmt::format("model.decoder.layers.{}.", index);
    const std::string in_encoder = fmt::format("model.encoder.language_model.layers.{}.", index);
    const int hidden = config_.hidden;
    const int experts = config_.experts;

    const int head_size = config_.attention(index).head_size;
    const Slice heads = shard_.of(config_.heads);
    const int all_kv_heads = config_.attention(index).kv_heads;
    const Slice kv_heads = shard_.kv_heads(config_.attention(index));
    const auto own_heads = [&](const char* name, int all, const Slice& own) {
      const Matrix part =
          projection(at + name, all * head_size, hidden).some_rows(own.first * head_size, own.count * head_size);
      return all >= shard_.ranks ? split(part) : part;
    };
    std::vector qkv{own_heads("self_attn.q_proj", config_.heads, heads),
                    own_heads("self_attn.k_proj", all_kv_heads, kv_heads)};
    if (!config_.layer_is_global[index]) qkv.push_back(own_heads("self_attn.v_proj", all_kv_heads, kv_heads));
    const Matrix out = projection(at + "self_attn.o_proj", hidden, config_.heads * head_size);
    return {
        .input_norm = norm(at + "input_layernorm"),
        .qkv = place(Matrix::stack(qkv)),
        .query_norm = gain(at + "self_attn.q_norm.weight", head_size),
        .key_norm = gain(at + "self_attn.k_norm.weight", head_size),
        .out = place(split(out.some_columns(heads.first * head_size, heads.count * head_size))),
        .attention_out_norm = norm(at + "post_attention_layernorm"),
        .mlp_in_norm = norm(at + "pre_feedforward_layernorm"),
        .mlp = dense_mlp(at + "mlp."),
        .mlp_out_norm = norm(at + "post_feedforward_layernorm_1"),
        .router_norm = gain(at + "router.scale", hidden),
        .router = place(projection(at + "router.proj", experts, hidden)),
        .expert_scales = gain(at + "router.per_expert_scale", experts),
        .experts_in_norm = norm(at + "pre_feedforward_layernorm_2"),
        .experts = routed_experts(at, index),
        .experts_out_norm = norm(at + "post_feedforward_layernorm_2"),
        .feed_forward_norm = norm(at + "post_feedforward_layernorm"),
        .prompt_scale = source_.vector((config_.is_gemma4 ? at : in_encoder) + "layer_scalar", 1).front(),
        .canvas_scale = source_.vector(at + "layer_scalar", 1).front(),
    };
  }

  VisionWeights vision(const VisionConfig& config) {
    const std::string root = "model.encoder.vision_tower.";
    const int hidden = config.hidden;
    VisionWeights weights{
        .patch_projection = place(projection(root + "patch_embedder.input_proj", hidden, kPatchValues)),
        .position_table =
            place(matrix(root + "patch_embedder.position_embedding_table", {2, config.positions, hidden})),
        .pooled_bias = gain(root + "std_bias", hidden),
        .pooled_scale = gain(root + "std_scale", hidden),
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

  MlpWeights routed_experts(const std::string& at, int layer) {
    const bool offloaded = layer >= config_.layers() - target_.offloaded_layers;
    const Slice own = shard_.of(config_.experts);
    const auto own_experts = [&](const char* name, int rows, int columns) {
      return split(matrix(at + name, {config_.experts, rows, columns}).some_rows(own.first * rows, own.count * rows));
    };
    const Matrix gate_up = own_experts("experts.gate_up_proj", 2 * config_.expert_width, config_.hidden);
    const Matrix down = own_experts("experts.down_proj", config_.hidden, config_.expert_width);
    footprint_.expert_bytes.push_back(gate_up.bytes() + down.bytes());
    return {place(gate_up, {true, own.count, offloaded}), place(down, {false, own.count, offloaded})};
  }

  MlpWeights dense_mlp(const std::string& at) {
    const auto [first, count] = shard_.mlp_channels(config_.mlp_width);
    if (count == 0) {  // kernels take no empty matrix
      const auto zeros = [](int rows, int columns) {
        return Matrix(rows, columns, kBf16, [](int /*row*/, EncodedRow& out) { std::ranges::fill(out.codes, 0); });
      };
      return {place(zeros(2 * kLargestGroup, config_.hidden), {true, 1}),
              place(zeros(config_.hidden, kLargestGroup), {false, 1})};
    }
    const auto own_rows = [&](const char* name) {
      return projection(at + name, config_.mlp_width, config_.hidden).some_rows(first, count);
    };
    return {place(split(Matrix::stack({own_rows("gate_proj"), own_rows("up_proj")})), {true, 1}),
            place(split(projection(at + "down_proj", config_.hidden, config_.mlp_width).some_columns(first, count)),
                  {false, 1})};
  }

  MlpWeights mlp(const std::string& at, const std::string& suffix, int hidden, int width) {
    return {place(Matrix::stack({projection(at + "gate_proj" + suffix, width, hidden),
                                 projection(at + "up_proj" + suffix, width, hidden)}),
                  {true}),
            place(projection(at + "down_proj" + suffix, hidden, width))};
  }

  /// Notes that no other rank has this part.
  Matrix split(Matrix part) {
    split_bytes_ += part.bytes();
    return part;
  }

  [[nodiscard]] Matrix projection(const std::string& module, int outputs, int inputs) const {
    return matrix(module + ".weight", {outputs, inputs});
  }

  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const {
    const Matrix stored = source_.matrix(name, shape);
    return stored.recoded(stays_bf16(name) ? kBf16 : runnable(stored.encoding()));
  }

  Weight place(const Matrix& matrix, const WeightRole& role = {}) {
    const Weight weight = target_.backend != nullptr ? target_.backend->upload(matrix, role) : Weight{};
    count(matrix.bytes());
    return weight;
  }

  void count(std::size_t bytes) {
    footprint_.bytes += bytes;
    if (target_.on_progress) target_.on_progress(footprint_.bytes);
  }

  Gain norm(const std::string& module) { return gain(module + ".weight", config_.hidden); }

  Gain gain(const std::string& name, int size) {
    const std::vector<float> values = source_.vector(name, size);
    count(values.size() * sizeof(float));
    return target_.backend != nullptr ? target_.backend->copy_in(values) : nullptr;
  }

  const Config& config_;
  const TensorSource& source_;
  Shard shard_;
  Target target_;
  std::size_t split_bytes_ = 0;
  Footprint footprint_;
};

}  // namespace

Footprint measure_weights(const Config& config, const TensorSource& source, const Shard& shard) {
  check_ranks(config, shard.ranks);
  Loader loader(config, source, shard, {});
  loader.load();
  return loader.footprint();
}

Weights load_weights(Backend& backend, const Config& config, const TensorSource& source, const Shard& shard,
                     int offloaded_layers, const LoadProgress& progress) {
  const Footprint footprint = measure_weights(config, source, shard);
  backend.reserve(footprint.bytes - footprint.last_experts(offloaded_layers));
  const auto report = [&](std::size_t loaded) {
    if (progress) progress(loaded, footprint.bytes);
  };
  return Loader(config, source, shard, {&backend, offloaded_layers, report}).load();
}

}  // namespace fresco
