#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/config.h"
#include "model/vision_tower.h"
#include "model/weights.h"

namespace fresco {

/// The largest batch and cache that a model is set up for.
struct Capacity {
  int prompt_rows = 0;  ///< In one batch, over all its prompt segments.
  int slots = 1;        ///< Canvases that can be in progress at once.
  PerPool<int> pages{};
};

/// What a step left of one canvas. It is valid until the next pass.
struct CanvasResult {
  CanvasStatus status;
  std::span<const CanvasRow> rows;
};

/// DiffusionGemma's text model: the one copy of its wiring, and the memory that a pass works in.
class Model {
 public:
  Model(Backend& backend, Config config, Weights weights, const Capacity& capacity, bool sparse_conditioning = false);

  /// The KV cache's bytes for one page of a pool, over all its layers.
  static std::size_t page_bytes(const Config& config, Pool pool, const Shard& shard = {});
  /// About what the constructor allocates for one pass's activations.
  static std::size_t activation_bytes(const Config& config, const Capacity& capacity);

  /// Runs one pass and waits for it: prompt segments extend their caches, each canvas takes one step, and each token
  /// segment gets logits. With `times`, the pass is profiled.
  void forward(const Batch& batch, std::vector<KernelTime>* times = nullptr);

  /// Only the part of a pass that turns one picture into soft tokens. It waits for them.
  void encode_image(const Picture& picture, std::vector<KernelTime>* times = nullptr);

  [[nodiscard]] CanvasResult result(const Segment& canvas);

  /// After the last pass's token segment of this index, before the softcap.
  [[nodiscard]] std::span<const float> next_logits(int index) const;

  /// The tokens that the last step listed for a canvas, as [row][kMaxAlternatives].
  [[nodiscard]] std::vector<RankedToken> ranked_tokens(const Segment& canvas);

  /// These tokens' logits at one row of a canvas of the last pass, after the softcap. They are so few that the host
  /// works them out.
  [[nodiscard]] std::vector<float> logits_at(const Segment& canvas, int row, std::span<const Token> tokens);

  /// For benchmarks on weights that do not route as trained ones do: in every layer, row `i` takes `top_k` choices from
  /// `i * top_k` on. The routers still run. Call it before the first pass, with choices for `max_rows()`.
  void pin_routing(const std::vector<Choice>& choices);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] int max_rows() const { return max_rows_; }

  /// How many rows each expert had in the last pass, as [layer][expert].
  [[nodiscard]] std::vector<int> expert_loads();

 private:
  struct LayerCache {
    Buffer<Bf16> keys;
    Buffer<Bf16> values;
  };

  void start_seeing(const Picture& picture, int first_soft_token, std::vector<KernelTime>* times);
  void wire(const BatchView& batch);
  void wire_input(const BatchView& batch);
  void wire_attention(const BatchView& batch, int layer);
  void wire_feed_forward(const BatchView& batch, int layer);
  void wire_output(const BatchView& batch);
  void add_rms_norm(int rows, AddRmsNorm op);

  [[nodiscard]] CanvasSlots slots() const { return {canvases_.get(), config_.canvas_length}; }
  /// Where its input goes, if it wants FP8.
  [[nodiscard]] Fp8Rows input_of(const Weight& weight) const;
  [[nodiscard]] float embedding_scale() const;

  Backend& backend_;
  Config config_;
  Weights weights_;
  bool sparse_conditioning_;
  bool sharded_;
  int row_granule_;
  int max_rows_;
  PerPool<Gain> frequencies_;
  std::optional<VisionTower> tower_;

  // State that lasts from pass to pass.
  std::vector<LayerCache> caches_;
  Buffer<std::byte> canvases_;
  Buffer<std::byte> host_canvases_;
  std::vector<int> first_rows_;  // of each slot's canvas, in the last pass
  Buffer<float> soft_state_;

  // One pass's input and activations.
  std::size_t max_batch_bytes_;
  Buffer<std::byte> batch_;
  Buffer<float> soft_tokens_;
  Buffer<float> residual_;
  Buffer<Bf16> normed_;
  Buffer<Bf16> router_in_;
  Buffer<Bf16> experts_in_;
  Buffer<float> qkv_;
  Buffer<Bf16> attended_;
  Buffer<std::uint8_t> fp8_codes_;
  Buffer<float> fp8_scales_;
  Buffer<float> dense_;
  Buffer<float> soft_;
  Buffer<Bf16> expert_results_;
  Buffer<Choice> choices_;
  Buffer<Choice> pinned_choices_;
  Buffer<int> loads_;
  Buffer<RankedToken> ranked_;
  Buffer<float> next_logits_;
  Buffer<float> host_next_logits_;
  // With several ranks, a row's experts are mixed before they are summed, and so become one result that weighs 1.
  Buffer<Bf16> mixture_;
  Buffer<Choice> whole_choices_;
};

}  // namespace fresco
