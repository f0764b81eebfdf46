// The formulas use the notation of model.cpp. As there, each part ends by computing the next part's first norm.
#include "model/vision_tower.h"

#include <cmath>

namespace fresco {

VisionTower::VisionTower(Backend& backend, const VisionConfig& config, VisionWeights weights, VisionBuffers buffers)
    : backend_(backend),
      config_(config),
      weights_(std::move(weights)),
      buffers_(std::move(buffers)),
      patch_granule_(patch_granule(backend.traits())) {}

void VisionTower::encode(const Picture& picture, float* out, std::vector<KernelTime>* times) {
  const PatchGrid grid{picture.size.width / kPatchPixels, picture.size.height / kPatchPixels};
  const int rows = round_up(grid.patches(), patch_granule_);
  backend_.write(buffers_.grid.get(), std::as_bytes(std::span(&grid, 1)));
  backend_.write(buffers_.pixels.get(), std::as_bytes(std::span(picture.pixels)));
  backend_.run_or_profile(PictureShape{rows}, [&] { wire(rows); }, times);

  // `out` differs from image to image, so the recorded wiring cannot write there itself.
  const int tokens = config_.tokens_of(picture.size.width, picture.size.height);
  const int text_hidden = weights_.embedding_projection.view.rows;
  backend_.copy(out, buffers_.soft_tokens.get(), area(tokens, text_hidden) * sizeof(float));
}

void VisionTower::wire(int rows) {
  wire_patch_embedding(rows);
  for (int layer = 0; layer < config_.layers; ++layer) wire_layer(rows, layer);
  wire_projection(rows);
}

// x = input_proj(2 * (pixels / 255 - 0.5)) + position_embedding_table[0][column] + position_embedding_table[1][row]
void VisionTower::wire_patch_embedding(int rows) {
  float* x = buffers_.residual.get();
  Bf16* branch = buffers_.branch.get();
  backend_.cut_patches({.rows = rows,
                        .grid = buffers_.grid.get(),
                        .pixels = buffers_.pixels.get(),
                        .position_table = weights_.position_embedding_table.view,
                        .patches = buffers_.patches.get(),
                        .positions = x});
  backend_.linear({"vision.embed", rows, {buffers_.patches.get()}, weights_.input_proj.view, branch});
  add_rms_norm(rows, {.residual = x, .branch = {branch}, .outputs = {{input_of_layer(0)}}});
}

// 1. h = input_layernorm(x)
// 2. q = rope(q_norm(q_proj h));  k = rope(k_norm(k_proj h));  v = norm(v_proj h)      for each head
// 3. x = x + post_attention_layernorm(o_proj(softmax(q·k) v))
// 4. x = x + post_feedforward_layernorm(mlp(pre_feedforward_layernorm(x)))
void VisionTower::wire_layer(int rows, int layer) {
  const VisionLayerWeights& weights = weights_.layers[layer];
  float* x = buffers_.residual.get();
  const GemmInput normed{buffers_.normed.get()};
  Bf16* branch = buffers_.branch.get();

  // Line 2, and the softmax of line 3. The part before has done line 1.
  backend_.linear({.name = "vision.qkv",
                   .rows = rows,
                   .in = normed,
                   .weight = weights.self_attn.qkv_proj.view,
                   .float_out = buffers_.qkv.get()});
  backend_.patch_attention({.rows = rows,
                            .grid = buffers_.grid.get(),
                            .heads = config_.heads,
                            .qkv = buffers_.qkv.get(),
                            .query_norm = weights.self_attn.q_norm.get(),
                            .key_norm = weights.self_attn.k_norm.get(),
                            .frequencies = buffers_.rope_frequencies.get(),
                            .epsilon = config_.epsilon,
                            .out = buffers_.attended.get()});

  // The rest of line 3, and the first norm of line 4.
  backend_.linear({"vision.out", rows, {buffers_.attended.get()}, weights.self_attn.o_proj.view, branch});
  add_rms_norm(rows, {.residual = x,
                      .branch = {branch, weights.post_attention_layernorm.get()},
                      .outputs = {{{weights.pre_feedforward_layernorm.get(), normed}}}});

  // The rest of line 4, and line 1 of the next layer.
  backend_.gated_mlp({rows, normed, weights.mlp.view(), branch});
  add_rms_norm(rows, {.residual = x,
                      .branch = {branch, weights.post_feedforward_layernorm.get()},
                      .outputs = {{input_of_layer(layer + 1)}}});
}

// h           = (the mean of each square of patches * sqrt(hidden) - std_bias) * std_scale
// soft tokens = embedding_projection(norm(h))
void VisionTower::wire_projection(int rows) {
  const int tokens = rows / (config_.pool_side * config_.pool_side);
  float* h = buffers_.pooled.get();
  const GemmInput normed{buffers_.normed.get()};
  backend_.pool_patches({.tokens = tokens,
                         .grid = buffers_.grid.get(),
                         .side = config_.pool_side,
                         .width = config_.hidden,
                         .in = buffers_.residual.get(),
                         .scale = std::sqrt(static_cast<float>(config_.hidden)),
                         .bias = weights_.std_bias.get(),
                         .norm_weight = weights_.std_scale.get(),
                         .out = h});
  add_rms_norm(tokens, {.residual = h, .outputs = {{{buffers_.ones.get(), normed}}}});
  backend_.linear({.name = "vision.project",
                   .rows = tokens,
                   .in = normed,
                   .weight = weights_.embedding_projection.view,
                   .float_out = buffers_.soft_tokens.get()});
}

void VisionTower::add_rms_norm(int rows, AddRmsNorm op) {
  op.rows = rows;
  op.width = config_.hidden;
  op.epsilon = config_.epsilon;
  backend_.add_rms_norm(op);
}

/// Past the last layer there is no output, since pooling reads the residual stream itself.
AddRmsNorm::Output VisionTower::input_of_layer(int layer) const {
  if (layer == config_.layers) return {};
  return {weights_.layers[layer].input_layernorm.get(), {buffers_.normed.get()}};
}

}  // namespace fresco
