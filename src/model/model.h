#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/config.h"
#include "model/buffers.h"
#include "model/kv_cache.h"
#include "model/vision_tower.h"
#include "model/weights.h"

namespace fresco {

/// A canvas's state after a step, on the host. It is valid until the next pass.
struct CanvasResult {
  CanvasStatus status;
  std::span<const CanvasRow> rows;
};

/// DiffusionGemma's text model: the one copy of its wiring, and the memory that a pass works in.
class Model {
 public:
  Model(Backend& backend, Config config, Weights weights, const Capacity& capacity, bool sparse_conditioning = false);

  /// Runs one pass and waits for it. Prompt and image segments are prefilled, each canvas takes one step, and each
  /// token segment gets logits. With `times`, the pass is profiled.
  void forward(const Batch& batch, std::vector<KernelTime>* times = nullptr);

  /// Runs the vision tower alone on one image, and waits for it.
  void encode_image(const Picture& picture, std::vector<KernelTime>* times = nullptr);

  [[nodiscard]] CanvasResult result(const Segment& canvas);

  /// The next token's logits for the last pass's token segment number `index`. The softcap is not yet applied.
  [[nodiscard]] std::span<const float> next_logits(int index) const;

  /// The most likely tokens that the last step listed for a canvas, as [row][kMaxAlternatives].
  [[nodiscard]] std::vector<RankedToken> ranked_tokens(const Segment& canvas);

  /// The logits of a few tokens at one row of a canvas of the last pass, after the softcap. The host computes them.
  [[nodiscard]] std::vector<float> logits_at(const Segment& canvas, int row, std::span<const Token> tokens);

  /// Fixes the MoE's routing, for benchmarks on random weights, which do not route as trained ones do. Every layer then
  /// uses these `choices`, which are [max_rows()][top_k]. The routers still run. Call it first before any pass. Later
  /// calls may change just the first rows.
  void pin_routing(const std::vector<Choice>& choices);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] int max_rows() const { return max_rows_; }

  /// How many rows each expert had in the last pass, as [layer][expert].
  [[nodiscard]] std::vector<int> expert_loads();

 private:
  struct FeedForwardResults {
    AddRmsNorm::Branch dense;
    AddRmsNorm::Mixture sparse;
  };

  // The wiring.
  void wire(const BatchView& batch);
  void wire_embedding(const BatchView& batch);
  void wire_layer(const BatchView& batch, int layer);
  void wire_head(const BatchView& batch);

  // The wiring's helpers, which handle sizes and shards.
  [[nodiscard]] AddRmsNorm sized(int rows, AddRmsNorm op) const;
  void add_rms_norm_into_layer(int layer, int rows, AddRmsNorm op);
  void attend(const BatchView& batch, int layer, const GemmInput& out);
  [[nodiscard]] Routing routing_of(int layer) const;
  FeedForwardResults run_mlp_and_experts(const BatchView& batch, int layer, const GemmInput& mlp_in,
                                         const GemmInput& experts_in);
  [[nodiscard]] CanvasSlots slots() const { return {buffers_.canvases.get(), config_.canvas_length}; }
  [[nodiscard]] float sqrt_hidden() const;

  void start_encoding(const Picture& picture, int first_soft_token, std::vector<KernelTime>* times);
  void read_results(const BatchShape& shape);

  Backend& backend_;
  Config config_;
  Weights weights_;
  bool sparse_conditioning_;
  bool sharded_;
  int row_granule_;
  int max_rows_ = 0;
  std::size_t max_batch_bytes_ = 0;
  std::vector<LayerCache> caches_;
  TextBuffers buffers_;
  Buffer<Choice> pinned_choices_;
  std::optional<VisionTower> tower_;
  std::vector<int> first_rows_;  // where each slot's canvas started in the last batch
};

}  // namespace fresco
