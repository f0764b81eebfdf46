#include "model/vision_tower.h"

#include <algorithm>
#include <cmath>

#include "model/rope.h"

namespace fresco {
namespace {

/// Pictures have many more rows than batches, so they are padded more coarsely, to share as few graphs.
constexpr int kGranules = 4;

}  // namespace

VisionTower::VisionTower(Backend& backend, const VisionConfig& config, VisionWeights weights)
    : backend_(backend),
      config_(config),
      weights_(std::move(weights)),
      row_granule_(kGranules * backend.traits().row_granule),
      frequencies_(backend.copy_in(rope_frequencies(config.rope_theta, PatchTurn::kPairs, PatchTurn::kPairs))),
      ones_(backend.copy_in(std::vector<float>(config.hidden, 1))) {
  const int rows = round_up(config.most_patches(), row_granule_);
  const int heads_width = config.heads * kPatchHeadSize;
  grid_ = backend.allocate<PatchGrid>(1);
  pixels_ = backend.allocate<std::uint8_t>(area(rows, kPatchValues));
  patches_ = backend.allocate<Bf16>(area(rows, kPatchValues));
  residual_ = backend.allocate<float>(area(rows, config.hidden));
  normed_ = backend.allocate<Bf16>(area(rows, config.hidden));
  qkv_ = backend.allocate<float>(area(rows, 3 * heads_width));
  attended_ = backend.allocate<Bf16>(area(rows, heads_width));
  update_ = backend.allocate<float>(area(rows, config.hidden));
  soft_tokens_ =
      backend.allocate<float>(area(rows / (config.pool_side * config.pool_side), weights_.projection.view.rows));
}

std::size_t VisionTower::activation_bytes(const VisionConfig& config) {
  return area(config.most_patches(), 3 * kPatchValues + 12 * config.hidden + 14 * config.heads * kPatchHeadSize);
}

void VisionTower::encode(const Picture& picture, float* out, std::vector<KernelTime>* times) {
  const PatchGrid grid{picture.size.width / kPatchPixels, picture.size.height / kPatchPixels};
  const int rows = round_up(grid.patches(), row_granule_);
  backend_.write(grid_.get(), std::as_bytes(std::span(&grid, 1)));
  backend_.write(pixels_.get(), std::as_bytes(std::span(picture.pixels)));
  backend_.run_or_profile(PictureShape{rows}, [&] { wire(rows); }, times);
  backend_.copy(
      out, soft_tokens_.get(),
      area(config_.tokens_of(picture.size.width, picture.size.height), weights_.projection.view.rows) * sizeof(float));
}

void VisionTower::wire(int rows) {
  backend_.cut_patches(
      {rows, grid_.get(), pixels_.get(), weights_.position_table.view, patches_.get(), residual_.get()});
  backend_.linear({"vision.embed", rows, patches_.get(), weights_.patch_projection.view, update_.get()});
  add_rms_norm(rows, {.residual = residual_.get(),
                      .branch = {update_.get()},
                      .outputs = {{{weights_.layers.front().input_norm.get(), normed_.get()}}}});
  for (int layer = 0; layer < config_.layers; ++layer) wire_layer(rows, layer);

  const int tokens = rows / (config_.pool_side * config_.pool_side);
  backend_.pool_patches({.tokens = tokens,
                         .grid = grid_.get(),
                         .side = config_.pool_side,
                         .width = config_.hidden,
                         .in = residual_.get(),
                         .scale = std::sqrt(static_cast<float>(config_.hidden)),
                         .bias = weights_.pooled_bias.get(),
                         .norm_weight = weights_.pooled_scale.get(),
                         .out = update_.get()});
  add_rms_norm(tokens, {.residual = update_.get(), .outputs = {{{ones_.get(), normed_.get()}}}});
  backend_.linear({"vision.project", tokens, normed_.get(), weights_.projection.view, soft_tokens_.get()});
}

void VisionTower::wire_layer(int rows, int layer) {
  const VisionLayerWeights& weights = weights_.layers[layer];
  backend_.linear({"vision.qkv", rows, normed_.get(), weights.qkv.view, qkv_.get()});
  backend_.patch_attention({.rows = rows,
                            .grid = grid_.get(),
                            .heads = config_.heads,
                            .qkv = qkv_.get(),
                            .query_norm = weights.query_norm.get(),
                            .key_norm = weights.key_norm.get(),
                            .frequencies = frequencies_.get(),
                            .epsilon = config_.epsilon,
                            .out = attended_.get()});
  backend_.linear({"vision.out", rows, attended_.get(), weights.out.view, update_.get()});
  add_rms_norm(rows, {.residual = residual_.get(),
                      .branch = {update_.get(), weights.attention_out_norm.get()},
                      .outputs = {{{weights.mlp_in_norm.get(), normed_.get()}}}});
  backend_.gated_mlp({rows, normed_.get(), weights.mlp.view(), update_.get()});
  AddRmsNorm last{.residual = residual_.get(), .branch = {update_.get(), weights.mlp_out_norm.get()}};
  if (layer + 1 < config_.layers) last.outputs[0] = {weights_.layers[layer + 1].input_norm.get(), normed_.get()};
  add_rms_norm(rows, last);
}

void VisionTower::add_rms_norm(int rows, AddRmsNorm op) {
  op.rows = rows;
  op.width = config_.hidden;
  op.epsilon = config_.epsilon;
  backend_.add_rms_norm(op);
}

}  // namespace fresco
