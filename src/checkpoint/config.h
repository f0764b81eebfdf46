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
  int rotated_pairs = 0;  ///< How many of the head's `head_size / 2` channel pairs RoPE rotates.
};

/// The sampler's settings, from `generation_config.json`. The initial values are transformers' defaults.
struct GenerationConfig {
  int max_denoising_steps = 48;
  float entropy_bound = 0.1F;
  float t_min = 0.4F;
  float t_max = 0.8F;
  int stability_threshold = 1;
  float confidence_threshold = 0.005F;
  int top_k = 0;  ///< For autoregressive mode. 0 keeps all tokens.
  float top_p = 1;
  Tokens stop_tokens;
};

struct VisionConfig {
  int hidden = 0;
  int mlp_width = 0;
  int layers = 0;
  int heads = 0;
  int pool_side = 0;       ///< A soft token is the mean of `pool_side * pool_side` patches.
  int positions = 0;       ///< The most patches along one side of an image.
  int default_budget = 0;  ///< The most soft tokens that an image becomes, unless the user says otherwise.
  float rope_theta = 0;
  float epsilon = 0;

  [[nodiscard]] int most_patches() const { return kImageBudgets.back() * pool_side * pool_side; }

  /// The number of soft tokens of an image that has already been resized.
  [[nodiscard]] int tokens_of(int width, int height) const {
    const int token_pixels = pool_side * kPatchPixels;
    return (width / token_pixels) * (height / token_pixels);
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
  /// Gemma 4 has the same layers, but is autoregressive only. It has no self-conditioning, one `layer_scalar` for each
  /// layer instead of two, and another attention mask for images.
  bool is_gemma4 = false;
  int canvas_length = 0;
  float epsilon = 0;
  float softcap = 0;
  GenerationConfig generation;
  std::optional<VisionConfig> vision;  ///< Set only if the tower is to be loaded.

  [[nodiscard]] int layers() const { return static_cast<int>(layer_is_global.size()); }
  [[nodiscard]] const AttentionConfig& attention(int layer) const { return layer_is_global[layer] ? global : sliding; }
};

/// The field of a file that gives each size. An error message can thus name the field as the file does.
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

/// Checks the sizes. In the result, RoPE rotates every channel pair and `generation` has its defaults.
Config make_config(const ConfigFields& fields);

/// `root` is `config.json`. `generation` is `generation_config.json`, and may be absent.
Config read_config(const Field& root, const Field& generation);

/// Nothing if `config.json` has no vision tower.
std::optional<VisionConfig> read_vision_config(const Field& root);

}  // namespace fresco
