#pragma once

#include <optional>
#include <vector>

#include "base/json.h"
#include "base/limits.h"
#include "fresco/options.h"
#include "fresco/token.h"

namespace fresco {

struct AttentionConfig {
  int kv_heads = 0;
  int head_size = 0;
  float rope_theta = 0;
  int rotated_pairs = 0;  ///< Of the head's `head_size / 2` channel pairs.
};

/// When a canvas is done, from `generation_config.json`. The initial values are transformers' defaults.
struct GenerationConfig {
  int max_denoising_steps = 48;
  float entropy_bound = 0.1F;
  float t_min = 0.4F;
  float t_max = 0.8F;
  int stability_threshold = 1;
  float confidence_threshold = 0.005F;
  int top_k = 0;  ///< For autoregressive mode, with 0 for all.
  float top_p = 1;
  Tokens stop_tokens;
};

struct VisionConfig {
  int hidden = 0;
  int mlp_width = 0;
  int layers = 0;
  int heads = 0;
  int pool_side = 0;       ///< A soft token is the mean of this many patches squared.
  int positions = 0;       ///< The most patches on a side.
  int default_budget = 0;  ///< In soft tokens.
  float rope_theta = 0;
  float epsilon = 0;

  [[nodiscard]] int most_patches() const { return kImageBudgets.back() * pool_side * pool_side; }

  /// The soft tokens of a picture that has been resized.
  [[nodiscard]] int tokens_of(int width, int height) const {
    return width / (pool_side * kPatchPixels) * (height / (pool_side * kPatchPixels));
  }
};

/// A model's shape, checked to be one that the kernels support.
struct Config {
  int vocabulary = 0;
  int hidden = 0;
  int mlp_width = 0;
  int experts = 0;
  int expert_width = 0;
  int top_k = 0;
  int heads = 0;
  AttentionConfig sliding;
  AttentionConfig global;
  std::vector<bool> layer_is_global;
  int window = 0;
  int context = 0;
  /// Gemma 4 has the same layers, but no self-conditioning, one scale for each layer, and another mask for images. It
  /// only writes left to right.
  bool is_gemma4 = false;
  int canvas_length = 0;
  float epsilon = 0;
  float softcap = 0;
  GenerationConfig generation;
  std::optional<VisionConfig> vision;  ///< Set only if the tower is to be loaded.

  [[nodiscard]] int layers() const { return static_cast<int>(layer_is_global.size()); }
  [[nodiscard]] const AttentionConfig& attention(int layer) const { return layer_is_global[layer] ? global : sliding; }
};

/// Where a file gives each size, so that a refusal can name it in the file's own words.
struct ConfigFields {
  struct Attention {
    Field kv_heads, head_size, rope_theta;
  };

  Field vocabulary, hidden, mlp_width, experts, expert_width, top_k, heads;
  Attention sliding, global;
  std::vector<bool> layer_is_global;
  Field window, context;
  std::optional<Field> canvas_length;  ///< Gemma 4 has none.
  Field epsilon, softcap;
};

/// With every channel pair rotated, and the default settings for generation.
Config make_config(const ConfigFields& fields);

/// From `config.json` and `generation_config.json`, which may be absent.
Config read_config(const Field& root, const Field& generation);

/// Nothing if `config.json` has no vision tower.
std::optional<VisionConfig> read_vision_config(const Field& root);

}  // namespace fresco
