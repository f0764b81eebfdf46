#include "checkpoint/synthetic.h"

#include <cmath>
#include <cstring>

namespace fresco {
namespace {

/// Uniform in [-1, 1).
float random_number(std::uint64_t seed, std::size_t index) {
  return static_cast<float>(static_cast<std::int32_t>(scramble(seed + index))) * 0x1p-31F;
}

}  // namespace

Config synthetic_config(int layers) {
  Config config{
      .vocabulary = 262144,
      .hidden = 2816,
      .mlp_width = 2112,
      .experts = 128,
      .expert_width = 704,
      .top_k = 8,
      .heads = 16,
      .sliding = {.kv_heads = 8, .head_size = 256, .rope_theta = 1e4F, .rotated_pairs = 128},
      .global = {.kv_heads = 2, .head_size = 512, .rope_theta = 1e6F, .rotated_pairs = 64},
      .window = 1024,
      .context = 262144,
      .canvas_length = 256,
      .epsilon = 1e-6F,
      .softcap = 30,
  };
  constexpr int kGlobalEvery = 6;
  for (int layer = 1; layer <= layers; ++layer) {
    config.layer_is_global.push_back(layer % kGlobalEvery == 0 || layer == layers);
  }
  return config;
}

VisionConfig synthetic_vision_config() {
  return {.hidden = 1152,
          .mlp_width = 4304,
          .layers = 27,
          .heads = 16,
          .pool_side = 3,
          .positions = 10240,
          .default_budget = 280,
          .rope_theta = 100,
          .epsilon = 1e-6F};
}

Matrix SyntheticTensors::matrix(const std::string& name, const Shape& shape) const {
  const std::uint64_t seed = std::hash<std::string>{}(name);
  const float scale = std::sqrt(3 / static_cast<float>(shape.back()));  // outputs get the variance of the inputs
  return {rows_of(shape), static_cast<int>(shape.back()), kBf16, [=](int row, EncodedRow& out) {
            auto* values = reinterpret_cast<Bf16*>(out.codes.data());
            const std::uint64_t first = seed + area(row, out.columns);
            // Each random word gives four values of 16 bits, which are read as fractions in [-1, 1).
            thread_local std::vector<std::uint64_t> words;
            words.resize(ceil_div(out.columns, 4));
            for (std::size_t i = 0; i < words.size(); ++i) words[i] = scramble(first + i);
            std::memcpy(values, words.data(), out.codes.size());
            for (Bf16& value : std::span(values, out.columns))
              value = to_bf16(scale * 0x1p-15F * static_cast<float>(static_cast<std::int16_t>(value.bits)));
          }};
}

std::vector<float> SyntheticTensors::vector(const std::string& name, int size) const {
  const std::uint64_t seed = std::hash<std::string>{}(name);
  // Attention does not divide its scores by sqrt(head size), so the norm weights of q and k do that between them.
  const bool scales_scores = name.ends_with("q_norm.weight") || name.ends_with("k_norm.weight");
  const float scale = scales_scores ? std::pow(static_cast<float>(size), -0.25F) : 1;
  std::vector<float> values(size);
  for (int i = 0; i < size; ++i) values[i] = scale * (1 + random_number(seed, i) / 2);
  return values;
}

AdapterTensors synthetic_adapter(const Config& config, int rank) {
  const SyntheticTensors random;
  AdapterTensors adapter;
  for (const auto& [module, shape] : adaptable_modules(config)) {
    if (!module.starts_with("layers.")) continue;
    const auto delta_named = [&](const std::string& name) {
      return std::make_shared<const LowRankDelta>(LowRankDelta{random.matrix(name + ".a", {rank, shape.inputs}),
                                                               random.matrix(name + ".b", {shape.outputs, rank})});
    };
    adapter.encoder[module] = delta_named("encoder." + module);
    adapter.decoder[module] = delta_named("decoder." + module);
  }
  return adapter;
}

}  // namespace fresco
