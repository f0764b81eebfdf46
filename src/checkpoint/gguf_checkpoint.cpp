#include "checkpoint/gguf_checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "checkpoint/gguf.h"
#include "checkpoint/gguf_blocks.h"
#include "checkpoint/warnings.h"

namespace fresco {
namespace {

/// Each tensor's name in Google's checkpoint and in GGUF, without the prefixes `model.decoder.`, `layers.N.` and
/// `blk.N.`.
constexpr auto kNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"embed_tokens.weight", "token_embd.weight"},
    {"norm.weight", "output_norm.weight"},
    {"self_conditioning.pre_norm.weight", "self_cond_pre_norm.weight"},
    {"self_conditioning.gate_proj.weight", "self_cond_gate.weight"},
    {"self_conditioning.up_proj.weight", "self_cond_up.weight"},
    {"self_conditioning.down_proj.weight", "self_cond_down.weight"},
    {"input_layernorm.weight", "attn_norm.weight"},
    {"self_attn.q_proj.weight", "attn_q.weight"},
    {"self_attn.k_proj.weight", "attn_k.weight"},
    {"self_attn.v_proj.weight", "attn_v.weight"},
    {"self_attn.q_norm.weight", "attn_q_norm.weight"},
    {"self_attn.k_norm.weight", "attn_k_norm.weight"},
    {"self_attn.o_proj.weight", "attn_output.weight"},
    {"post_attention_layernorm.weight", "post_attention_norm.weight"},
    {"pre_feedforward_layernorm.weight", "ffn_norm.weight"},
    {"mlp.gate_proj.weight", "ffn_gate.weight"},
    {"mlp.up_proj.weight", "ffn_up.weight"},
    {"mlp.down_proj.weight", "ffn_down.weight"},
    {"post_feedforward_layernorm_1.weight", "post_ffw_norm_1.weight"},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.proj.weight", "ffn_gate_inp.weight"},
    {"router.per_expert_scale", "ffn_down_exps.scale"},
    {"pre_feedforward_layernorm_2.weight", "pre_ffw_norm_2.weight"},
    {"experts.gate_up_proj", "ffn_gate_up_exps.weight"},
    {"experts.down_proj", "ffn_down_exps.weight"},
    {"post_feedforward_layernorm_2.weight", "post_ffw_norm_2.weight"},
    {"post_feedforward_layernorm.weight", "post_ffw_norm.weight"},
    {"layer_scalar", "layer_output_scale.weight"},
});

/// The file names only `<eos>`; Google's generation settings add these.
constexpr std::array kStopMarkers{"<turn|>", "<|tool_response>"};

/// Two values of `tokenizer.ggml.token_type`. Both mark added tokens.
constexpr int kControlToken = 3;
constexpr int kUserToken = 4;

/// A bound for counts that are only compared with 0 or 1.
constexpr int kMaxCount = 1 << 16;

std::string gguf_name(const std::string& google) {
  std::string_view rest = google;
  std::string prefix;
  constexpr std::string_view kLayers = ".layers.";
  if (const std::size_t at = rest.find(kLayers); at != std::string_view::npos) {
    rest.remove_prefix(at + kLayers.size());
    const std::string_view layer = rest.substr(0, rest.find('.'));
    rest.remove_prefix(layer.size() + 1);
    prefix = fmt::format("blk.{}.{}", layer, google.starts_with("model.encoder.") ? "enc_" : "");
  } else {
    rest.remove_prefix(std::string_view("model.decoder.").size());
  }
  const auto* name = std::ranges::find(kNames, rest, [](const auto& entry) { return entry.first; });
  return name == kNames.end() ? google : prefix + std::string(name->second);
}

class GgufCheckpoint final : public Checkpoint {
 public:
  explicit GgufCheckpoint(const std::filesystem::path& file) : file_(file), gguf_(read_gguf(file)) {
    const Field architecture = gguf_.metadata["general.architecture"];
    architecture_ = architecture.text_or_empty();
    if (architecture_ != "diffusion-gemma" && architecture_ != "gemma4")
      architecture.refuse(R"("diffusion-gemma" and "gemma4")");
    if (const Field model = gguf_.metadata["tokenizer.ggml.model"]; model.text_or_empty() != "gemma4")
      model.refuse(R"("gemma4")");
    for (const char* part : {"embedding_length_per_layer_input", "attention.shared_kv_layers"}) {
      if (key(part).integer(0, kMaxCount, 0) != 0) key(part).refuse("0: of Gemma 4, only the layers of 26B-A4B");
    }
    if (const Field parts = gguf_.metadata["split.count"]; parts.integer(0, kMaxCount, 1) > 1) {
      parts.refuse("a single file, which llama-gguf-split --merge makes");
    }
    config_ = read_shape();
    config_.global.rotated_pairs = rotated_pairs(config_.global.head_size / 2);
    GenerationConfig& generation = config_.generation;
    generation.stop_tokens = stop_tokens();
    generation.top_k = gguf_.metadata["general.sampling.top_k"].integer(0, kMaxVocabulary, generation.top_k);
    generation.top_p = gguf_.metadata["general.sampling.top_p"].number(0, 1, generation.top_p);
  }

  [[nodiscard]] Config config() const override { return config_; }
  [[nodiscard]] std::optional<VisionConfig> vision_config() const override { return {}; }
  [[nodiscard]] std::vector<std::string> warnings() const override { return gguf_warnings(gguf_.metadata); }
  [[nodiscard]] std::string layout() const override { return "GGUF"; }
  [[nodiscard]] const RawTensors& stored() const override { return gguf_.tensors; }

  [[nodiscard]] Matrix matrix(const std::string& name, const Shape& shape) const override {
    return gguf_matrix(gguf_.tensors.take(gguf_name(name)), shape);
  }

  [[nodiscard]] std::vector<float> vector(const std::string& name, int size) const override {
    return gguf_.tensors.take(gguf_name(name)).floats(size);
  }

  [[nodiscard]] Field tokenizer() const override {
    const nlohmann::json& tokens = texts("tokenizer.ggml.tokens");
    const Field types = gguf_.metadata["tokenizer.ggml.token_type"];
    if (!types.is_list() || types.json().size() != tokens.size()) types.refuse("one entry for each token");
    nlohmann::json root = {{"added_tokens", nlohmann::json::array()},
                           {"model", {{"byte_fallback", true}, {"merges", nlohmann::json::array()}}}};
    nlohmann::json& model = root["model"];
    for (std::size_t id = 0; id < tokens.size(); ++id) {
      model["vocab"][tokens[id].get_ref<const std::string&>()] = id;
      if (types.json()[id] == kControlToken || types.json()[id] == kUserToken) {
        root["added_tokens"].push_back({{"id", id}, {"content", tokens[id]}});
      }
    }
    // A merge is two tokens with a space between them. Tokens themselves write a space as U+2581.
    for (const nlohmann::json& entry : texts("tokenizer.ggml.merges")) {
      const auto& merge = entry.get_ref<const std::string&>();
      const std::size_t space = merge.find(' ');
      model["merges"].push_back(nlohmann::json::array({merge.substr(0, space), merge.substr(space + 1)}));
    }
    return Field::of(std::move(root), file_);
  }

 private:
  [[nodiscard]] Field key(std::string_view name) const {
    return gguf_.metadata[fmt::format("{}.{}", architecture_, name)];
  }

  [[nodiscard]] const nlohmann::json& texts(std::string_view name) const {
    const Field list = gguf_.metadata[name];
    if (!list.is_list() || (!list.json().empty() && !list.json().front().is_string())) list.refuse("a list of strings");
    return list.json();
  }

  [[nodiscard]] Config read_shape() const {
    std::vector<bool> is_global;
    for (const Field& sliding : per_layer("attention.sliding_window_pattern"))
      is_global.push_back(!sliding.boolean(true));
    const std::vector<Field> kv_heads = per_layer("attention.head_count_kv");
    const nlohmann::json vocabulary = {{"the count of tokens", texts("tokenizer.ggml.tokens").size()}};
    return make_config({
        .vocabulary = Field::of(vocabulary, file_)["the count of tokens"],
        .hidden = key("embedding_length"),
        .mlp_width = key("feed_forward_length"),
        .experts = key("expert_count"),
        .expert_width = key("expert_feed_forward_length"),
        .top_k = key("expert_used_count"),
        .heads = key("attention.head_count"),
        .sliding = {kv_heads.front(), key("attention.key_length_swa"), key("rope.freq_base_swa")},
        .global = {kv_heads.back(), key("attention.key_length"), key("rope.freq_base")},
        .layer_is_global = is_global,
        .window = key("attention.sliding_window"),
        .context = key("context_length"),
        .canvas_length =
            architecture_ == "gemma4" ? std::nullopt : std::optional(gguf_.metadata["diffusion.canvas_length"]),
        .epsilon = key("attention.layer_norm_rms_epsilon"),
        .softcap = key("final_logit_softcapping"),
    });
  }

  [[nodiscard]] std::vector<Field> per_layer(std::string_view name) const {
    const int layers = key("block_count").integer(1, kMaxLayers);
    if (!key(name).is_list() || std::ssize(key(name).json()) != layers) key(name).refuse("one entry for each block");
    return key(name).items();
  }

  /// The file has a divisor for each pair's RoPE frequency: 1 for the pairs that are rotated, and a huge one for the
  /// rest.
  [[nodiscard]] int rotated_pairs(int pairs) const {
    constexpr float kHuge = 1e20F;
    const RawTensor& tensor = gguf_.tensors.take(kRopeDivisors);
    const std::vector<float> divisors = tensor.floats(pairs);
    const auto first_unrotated = std::ranges::find_if(divisors, [](float divisor) { return divisor != 1; });
    if (!std::all_of(first_unrotated, divisors.end(), [](float divisor) { return divisor > kHuge; })) {
      tensor.refuse("scales the rotation; fresco supports divisors of 1, then of 1e30");
    }
    return static_cast<int>(first_unrotated - divisors.begin());
  }

  [[nodiscard]] Tokens stop_tokens() const {
    const nlohmann::json& tokens = texts("tokenizer.ggml.tokens");
    Tokens stops{gguf_.metadata["tokenizer.ggml.eos_token_id"].integer(0, config_.vocabulary - 1)};
    for (const nlohmann::json marker : kStopMarkers) {
      const auto token = std::ranges::find(tokens, marker);
      if (token != tokens.end()) stops.push_back(static_cast<Token>(token - tokens.begin()));
    }
    return stops;
  }

  std::filesystem::path file_;
  Gguf gguf_;
  std::string architecture_;
  Config config_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_gguf_checkpoint(const std::filesystem::path& file) {
  return std::make_unique<GgufCheckpoint>(file);
}

}  // namespace fresco
