#include "checkpoint/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

namespace fresco {
namespace {

// With these limits, every matrix's row count fits an int.
constexpr int kMaxWidth = 1 << 16;
constexpr int kMaxContext = 1 << 24;
constexpr int kMaxHeads = 256;

constexpr int kDefaultImageBudget = 280;
constexpr int kMaxPoolSide = 4;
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
  return is_global;
}

AttentionConfig read_attention(int heads, const ConfigFields::Attention& fields) {
  AttentionConfig attention{.kv_heads = fields.kv_heads.integer(1, heads),
                            .head_size = fields.head_size.integer(1, kMaxWidth),
                            .rope_theta = fields.rope_theta.number(1, 1e12F)};
  if (heads % attention.kv_heads != 0)
    fields.kv_heads.refuse(fmt::format("a divisor of the attention heads ({})", heads));
  if (attention.head_size != 256 && attention.head_size != 512) fields.head_size.refuse("256 or 512");
  attention.rotated_pairs = attention.head_size / 2;
  return attention;
}

Field rope_of(const Field& text, std::string_view layer_kind, std::string_view rope_type) {
  Field rope = text["rope_parameters"][layer_kind];
  rope["rope_type"].expect(rope_type);
  if (rope["factor"].number(0, 1e6F, 1) != 1) rope["factor"].refuse("1");
  return rope;
}

/// Google's file gives the global layers' sizes once. A file that transformers has saved gives them layer by layer.
ConfigFields::Attention global_fields(const Field& text, int layers, const Field& rope) {
  const auto read = [&](const Field& kv_heads, const Field& head_size) -> ConfigFields::Attention {
    return {kv_heads.present() ? kv_heads : text["num_key_value_heads"], head_size, rope["rope_theta"]};
  };
  if (text["per_layer_config"].present()) {
    for (const auto& [key, sizes] : text["per_layer_config"].members()) {
      int layer = 0;
      std::from_chars(key.data(), key.data() + key.size(), layer);
      // Any layer that differs from the last is refused later, by the shapes of its tensors.
      if (layer == layers - 1) return read(sizes["num_key_value_heads"], sizes["head_dim"]);
    }
  }
  return read(text["num_global_key_value_heads"], text["global_head_dim"]);
}

Tokens read_stop_tokens(const Field& field, int vocabulary) {
  Tokens tokens;
  for (const Field& id : field.is_list() ? field.items() : std::vector{field}) {
    tokens.push_back(id.integer(0, vocabulary - 1));
  }
  if (tokens.empty()) field.refuse("at least one id");
  return tokens;
}

GenerationConfig read_generation(const Field& root, const Field& model, int vocabulary) {
  const GenerationConfig defaults;
  const Field& has_stop_tokens = root["eos_token_id"].present() ? root : model;
  root["sampler_config"]["_cls_name"].expect("EntropyBoundSamplerConfig");
  return {
      .max_denoising_steps = root["max_denoising_steps"].integer(1, kMaxSteps, defaults.max_denoising_steps),
      .entropy_bound = root["sampler_config"]["entropy_bound"].number(0, 1e6F, defaults.entropy_bound),
      .t_min = root["t_min"].number(0, 100, defaults.t_min),
      .t_max = root["t_max"].number(1e-3F, 100, defaults.t_max),
      .stability_threshold = root["stability_threshold"].integer(0, kMaxSteps, defaults.stability_threshold),
      .confidence_threshold = root["confidence_threshold"].number(0, 1e6F, defaults.confidence_threshold),
      .top_k = root["top_k"].integer(0, kMaxVocabulary, defaults.top_k),
      .top_p = root["top_p"].number(0, 1, defaults.top_p),
      .stop_tokens = read_stop_tokens(has_stop_tokens["eos_token_id"], vocabulary),
  };
}

/// Of the Gemma 4 family, only 26B-A4B has the same layers. An absent field counts as transformers' default.
void refuse_other_gemmas(const Field& text) {
  const auto require = [&](const char* key, bool holds, const char* wanted) {
    if (!holds) text[key].refuse(fmt::format("{}: of Gemma 4, only the layers of 26B-A4B", wanted));
  };
  require("enable_moe_block", text["enable_moe_block"].boolean(false), "true");
  require("attention_k_eq_v", text["attention_k_eq_v"].boolean(false), "true");
  require("hidden_size_per_layer_input", text["hidden_size_per_layer_input"].integer(0, kMaxWidth, 256) == 0, "0");
  require("num_kv_shared_layers", text["num_kv_shared_layers"].integer(0, kMaxLayers, 0) == 0, "0");
  require("use_bidirectional_attention", text["use_bidirectional_attention"].present(), R"("vision")");
}

void refuse_other_models(const Field& root) {
  const std::string type = root["model_type"].text_or_empty();
  if (type != "diffusion_gemma" && type != "gemma4") root["model_type"].refuse(R"("diffusion_gemma" and "gemma4")");
  if (type == "gemma4") refuse_other_gemmas(root["text_config"]);
  root["tie_word_embeddings"].expect_flag(true);
  const Field text = root["text_config"];
  text["attention_bias"].expect_flag(false);
  text["hidden_activation"].expect("gelu_pytorch_tanh");
  text["use_bidirectional_attention"].expect("vision");
}

}  // namespace

// The multiples are those that the kernels' tiles need.
Config make_config(const ConfigFields& fields) {
  Config config{
      .vocabulary = multiple_of(64, kMaxVocabulary, fields.vocabulary),
      .hidden = multiple_of(128, kMaxHidden, fields.hidden),
      .mlp_width = multiple_of(64, kMaxWidth, fields.mlp_width),
      .experts = multiple_of(4, kMaxExperts, fields.experts),
      .expert_width = multiple_of(64, kMaxWidth, fields.expert_width),
      .heads = fields.heads.integer(1, kMaxHeads),
      .layer_is_global = fields.layer_is_global,
      .window = fields.window.integer(1, kMaxContext),
      .context = fields.context.integer(1, kMaxContext),
      .is_gemma4 = !fields.canvas_length,
      .canvas_length = fields.canvas_length ? fields.canvas_length->integer(1, kMaxCanvas) : 1,
      .epsilon = fields.epsilon.number(1e-12F, 1),
      .softcap = fields.softcap.number(1, 1e4F),
  };
  config.layer_is_global.back() = true;  // as in transformers, whatever the file says
  config.top_k = fields.top_k.integer(1, std::min(config.experts, kMaxTopK));
  config.sliding = read_attention(config.heads, fields.sliding);
  config.global = read_attention(config.heads, fields.global);
  return config;
}

Config read_config(const Field& root, const Field& generation) {
  refuse_other_models(root);
  const Field text = root["text_config"];
  const std::vector<bool> is_global = read_layer_kinds(text);
  const Field global_rope = rope_of(text, "full_attention", "proportional");
  Config config = make_config({
      .vocabulary = text["vocab_size"],
      .hidden = text["hidden_size"],
      .mlp_width = text["intermediate_size"],
      .experts = text["num_experts"],
      .expert_width = text["moe_intermediate_size"],
      .top_k = text["top_k_experts"],
      .heads = text["num_attention_heads"],
      .sliding = {text["num_key_value_heads"], text["head_dim"],
                  rope_of(text, "sliding_attention", "default")["rope_theta"]},
      .global = global_fields(text, static_cast<int>(is_global.size()), global_rope),
      .layer_is_global = is_global,
      .window = text["sliding_window"],
      .context = text["max_position_embeddings"],
      .canvas_length = root["model_type"].text() == "gemma4" ? std::nullopt : std::optional(root["canvas_length"]),
      .epsilon = text["rms_norm_eps"],
      .softcap = text["final_logit_softcapping"],
  });
  const float rotated_share = global_rope["partial_rotary_factor"].number(0, 1, 1);
  config.global.rotated_pairs = static_cast<int>(rotated_share * static_cast<float>(config.global.rotated_pairs));
  config.generation = read_generation(generation, root, config.vocabulary);
  return config;
}

std::optional<VisionConfig> read_vision_config(const Field& root) {
  const Field vision = root["vision_config"];
  if (!vision.present()) return {};
  const auto require = [&](const char* key, int value) {
    if (vision[key].integer(1, kMaxWidth) != value)
      vision[key].refuse(fmt::format("{}; use `vision = false` for text alone", value));
  };
  const VisionConfig config{
      .hidden = multiple_of(8, kMaxHidden, vision["hidden_size"]),
      .mlp_width = multiple_of(8, kMaxWidth, vision["intermediate_size"]),
      .layers = vision["num_hidden_layers"].integer(1, kMaxLayers),
      .heads = vision["num_attention_heads"].integer(1, kMaxHeads),
      .pool_side = vision["pooling_kernel_size"].integer(1, kMaxPoolSide),
      .positions = vision["position_embedding_size"].integer(1, kMaxWidth),
      .default_budget = root["vision_soft_tokens_per_image"].integer(1, kMaxWidth, kDefaultImageBudget),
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
