#include "checkpoint/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/json.h"

namespace fresco {
namespace {

// With these limits, every matrix's row count fits an int.
constexpr int kMaxWidth = 1 << 16;
constexpr int kMaxContext = 1 << 24;
constexpr int kMaxHeads = 256;
constexpr int kMaxLayers = 1024;
constexpr int kMaxCanvas = 4096;
constexpr int kMaxSteps = 1 << 16;

int multiple_of(int step, int most, const Field& field) {
  const int value = field.integer(1, most);
  if (value % step != 0) field.refuse(fmt::format("a multiple of {}", step));
  return value;
}

std::vector<bool> read_layer_kinds(const Field& text) {
  const int layers = text["num_hidden_layers"].integer(1, kMaxLayers);
  std::vector<bool> is_global;
  for (const Field& kind : text["layer_types"].items()) {
    is_global.push_back(kind.text() == "full_attention");
    if (!is_global.back() && kind.text() != "sliding_attention") {
      kind.refuse(R"("sliding_attention" or "full_attention")");
    }
  }
  if (std::ssize(is_global) != layers) {
    text["layer_types"].refuse(fmt::format("one entry for each of num_hidden_layers ({})", layers));
  }
  is_global.back() = true;  // transformers does so, whatever the file says
  return is_global;
}

AttentionConfig read_attention(int heads, const Field& kv_heads, const Field& head_size, const Field& rope,
                               std::string_view rope_type) {
  AttentionConfig attention{.kv_heads = kv_heads.integer(1, heads),
                            .head_size = head_size.integer(1, kMaxWidth),
                            .rope_theta = rope["rope_theta"].number(1, 1e12F)};
  if (heads % attention.kv_heads != 0) {
    kv_heads.refuse(fmt::format("a divisor of num_attention_heads ({})", heads));
  }
  if (attention.head_size != 256 && attention.head_size != 512) head_size.refuse("256 or 512");
  rope["rope_type"].expect(rope_type);
  if (rope["factor"].number(0, 1e6F, 1) != 1) rope["factor"].refuse("1");
  const float share = rope_type == "proportional" ? rope["partial_rotary_factor"].number(0, 1, 1) : 1;
  attention.rotated_pairs = static_cast<int>(share * static_cast<float>(attention.head_size) / 2);
  return attention;
}

/// Google's file gives the global layers' sizes once; one that transformers saved gives them layer by layer.
AttentionConfig read_global_attention(const Field& text, const Config& config) {
  const auto read = [&](const Field& kv_heads, const Field& head_size) {
    return read_attention(config.heads, kv_heads.present() ? kv_heads : text["num_key_value_heads"], head_size,
                          text["rope_parameters"]["full_attention"], "proportional");
  };
  if (text["per_layer_config"].present()) {
    for (const auto& [key, sizes] : text["per_layer_config"].members()) {
      int layer = 0;
      std::from_chars(key.data(), key.data() + key.size(), layer);
      // Any layer that differs from the last is refused later, by the shapes of its tensors.
      if (layer == config.layers() - 1) return read(sizes["num_key_value_heads"], sizes["head_dim"]);
    }
  }
  return read(text["num_global_key_value_heads"], text["global_head_dim"]);
}

Tokens read_stop_tokens(const Field& field, int vocabulary) {
  Tokens tokens;
  for (const Field& id : field.is_list() ? field.items() : std::vector{field}) {
    tokens.push_back(id.integer(0, vocabulary - 1));
  }
  return tokens;
}

GenerationConfig read_generation(const std::filesystem::path& file, const Field& model, int vocabulary) {
  const Field root = std::filesystem::exists(file) ? Field::read(file) : Field::parse("{}", file);
  const GenerationConfig usual;
  root["sampler_config"]["_cls_name"].expect("EntropyBoundSamplerConfig");
  return {
      .max_denoising_steps = root["max_denoising_steps"].integer(1, kMaxSteps, usual.max_denoising_steps),
      .entropy_bound = root["sampler_config"]["entropy_bound"].number(0, 1e6F, usual.entropy_bound),
      .t_min = root["t_min"].number(0, 100, usual.t_min),
      .t_max = root["t_max"].number(1e-3F, 100, usual.t_max),
      .stability_threshold = root["stability_threshold"].integer(0, kMaxSteps, usual.stability_threshold),
      .confidence_threshold = root["confidence_threshold"].number(0, 1e6F, usual.confidence_threshold),
      .stop_tokens = read_stop_tokens((root["eos_token_id"].present() ? root : model)["eos_token_id"], vocabulary),
  };
}

void refuse_other_models(const Field& root) {
  if (!root["model_type"].present()) root["model_type"].refuse(R"("diffusion_gemma")");
  root["model_type"].expect("diffusion_gemma");
  for (const auto* key : {"quantization_config", "quantization"}) {
    if (root[key].present()) root[key].refuse("checkpoints without it, in bf16, f16 or f32");
  }
  root["tie_word_embeddings"].expect_flag(true);
  const Field text = root["text_config"];
  text["attention_bias"].expect_flag(false);
  text["hidden_activation"].expect("gelu_pytorch_tanh");
  text["use_bidirectional_attention"].expect("vision");
}

}  // namespace

Config read_config(const std::filesystem::path& folder) {
  std::error_code error;
  if (!std::filesystem::is_directory(folder, error)) {
    fail(ErrorKind::checkpoint, "the model {} is not a folder; name the folder that holds its config.json",
         folder.string());
  }
  const Field root = Field::read(folder / "config.json");
  refuse_other_models(root);
  const Field text = root["text_config"];
  Config config{
      .vocabulary = multiple_of(64, kMaxVocabulary, text["vocab_size"]),
      .hidden = multiple_of(128, kMaxHidden, text["hidden_size"]),
      .mlp_width = multiple_of(64, kMaxWidth, text["intermediate_size"]),
      .experts = multiple_of(4, kMaxExperts, text["num_experts"]),
      .expert_width = multiple_of(64, kMaxWidth, text["moe_intermediate_size"]),
      .heads = text["num_attention_heads"].integer(1, kMaxHeads),
      .layer_is_global = read_layer_kinds(text),
      .window = text["sliding_window"].integer(1, kMaxContext),
      .context = text["max_position_embeddings"].integer(1, kMaxContext),
      .canvas_length = root["canvas_length"].integer(1, kMaxCanvas),
      .epsilon = text["rms_norm_eps"].number(1e-12F, 1),
      .softcap = text["final_logit_softcapping"].number(1, 1e4F),
  };
  config.top_k = text["top_k_experts"].integer(1, std::min(config.experts, kMaxTopK));
  config.sliding = read_attention(config.heads, text["num_key_value_heads"], text["head_dim"],
                                  text["rope_parameters"]["sliding_attention"], "default");
  config.global = read_global_attention(text, config);
  config.generation = read_generation(folder / "generation_config.json", root, config.vocabulary);
  return config;
}

std::optional<VisionConfig> read_vision_config(const std::filesystem::path& folder, const TensorSource& tensors) {
  if (!tensors.contains("model.encoder.vision_tower.patch_embedder.input_proj.weight")) return {};
  const Field root = Field::read(folder / "config.json");
  const Field vision = root["vision_config"];
  if (!vision.present()) return {};
  const auto require = [&](const char* key, int value) {
    if (vision[key].integer(1, kMaxWidth) != value)
      vision[key].refuse(fmt::format("{}; use --no-vision for text alone", value));
  };
  const VisionConfig config{
      .hidden = multiple_of(8, kMaxHidden, vision["hidden_size"]),
      .mlp_width = multiple_of(8, kMaxWidth, vision["intermediate_size"]),
      .layers = vision["num_hidden_layers"].integer(1, kMaxLayers),
      .heads = vision["num_attention_heads"].integer(1, kMaxHeads),
      .pool_side = vision["pooling_kernel_size"].integer(1, 4),
      .positions = vision["position_embedding_size"].integer(1, kMaxWidth),
      .default_budget = root["vision_soft_tokens_per_image"].integer(1, kMaxWidth),
      .rope_theta = vision["rope_parameters"]["rope_theta"].number(1, 1e12F),
      .epsilon = vision["rms_norm_eps"].number(1e-12F, 1),
  };
  require("head_dim", kPatchHeadSize);
  require("patch_size", kPatchPixels);
  require("num_key_value_heads", config.heads);
  vision["hidden_activation"].expect("gelu_pytorch_tanh");
  vision["use_clipped_linears"].expect_flag(false);
  vision["standardize"].expect_flag(true);
  if (!std::ranges::binary_search(kImageBudgets, config.default_budget)) {
    root["vision_soft_tokens_per_image"].refuse(fmt::format("one of {}", kImageBudgets));
  }
  return config;
}

}  // namespace fresco
