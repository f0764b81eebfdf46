// The operations that the model is wired from, cut where fusion ends. Pointers are into the backend's memory, and
// matrices are row-major and dense. A product reads bf16 and writes float32; for FP8 weights, a card with FP8
// tensor cores rounds each row that it reads to e4m3 with a scale of its own. It does not if a tiled matrix meets
// `kFewRows`, or for the experts' second products in a batch of at most `kLatencyBoundRows`.
// For routed experts of 3 or 4 affine bits, a CPU with int8 dot products rounds each group of a row to int8.
// `norm(x)` is x / sqrt(mean(x²) + ε).
//
// Padding rows may hold anything, and never affect another row.
#pragma once

#include <array>

#include "backend/batch.h"
#include "backend/canvas.h"
#include "base/limits.h"
#include "quant/encoding.h"

namespace fresco {

/// A matrix as `Backend::upload` left it: one row for each output channel.
struct WeightView {
  const std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;
  Encoding encoding;
  bool tiled = false;  ///< In an order that only the backend's products know.
  /// [row], if `linear` wants its input as `Fp8Rows`; else null.
  const float* fp8_scales = nullptr;

  /// For a table, which is always bf16 and row-major.
  [[nodiscard]] FRESCO_HOST_DEVICE const Bf16* row(int index) const {
    return reinterpret_cast<const Bf16*>(data) + area(index, columns);
  }
};

/// Up to this many, a card's kernels are chosen for their latency, and not for their efficiency.
inline constexpr int kLatencyBoundRows = 512;

/// Rows rounded to e4m3, each with a scale. An operation that is given these leaves its result there, and not as bf16.
struct Fp8Rows {
  std::uint8_t* codes = nullptr;
  float* scales = nullptr;
};

/// `down(gelu_tanh(gate x) * up x)`. The gate's rows come first. For experts, each holds all experts in order.
struct MlpView {
  WeightView gate_up;
  WeightView down;

  [[nodiscard]] FRESCO_HOST_DEVICE int hidden() const { return gate_up.columns; }
  [[nodiscard]] FRESCO_HOST_DEVICE int width() const { return down.columns; }
};

/// Looks up each row's token, and fetches for each canvas row what `Head` left at the last step (zero at step 0). An
/// image's rows take its soft tokens, unscaled.
struct Embed {
  BatchView batch;
  CanvasSlots slots;
  WeightView table;
  float scale;
  const float* soft_state;   ///< [slot][slots.length][hidden]
  const float* soft_tokens;  ///< [soft token][hidden]
  float* out;                ///< [rows][hidden]
  float* soft_out;           ///< [canvas rows][hidden]
};

struct Linear {
  const char* name;  ///< For profiles.
  int rows;
  const Bf16* in;
  WeightView weight;
  float* out;
  Fp8Rows fp8_in;         ///< If set, in place of `in`.
  bool unscaled = false;  ///< With `fp8_in`: leave its scales and the weight's to the reader, which is quicker.
};

struct Choice {
  int expert;
  float weight;
};

/// Everything between two products, on the residual stream:
///   mixture  = the sum of a row's experts' results by their weights
///   update   = branch + mixture, each normed if it has a gain; itself normed if there is `update_norm`
///   residual = (residual + update) * the scale of the row's kind; normed if `renormalise`
///   outputs  = norm(residual) * gain
/// What is unused is null.
struct AddRmsNorm {
  struct Branch {
    const float* values = nullptr;
    const float* norm_weight = nullptr;
    /// What an unscaled `Linear` left out.
    const float* row_scales = nullptr;
    const float* channel_scales = nullptr;
  };
  struct Mixture {
    const Bf16* results = nullptr;  ///< [rows][top_k][width]
    const Choice* choices = nullptr;
    int top_k = 0;
    const float* norm_weight = nullptr;
  };
  struct Output {
    const float* norm_weight = nullptr;
    Bf16* values = nullptr;
  };

  int rows = 0;
  int width = 0;
  float epsilon = 0;
  float* residual = nullptr;
  Branch branch;
  Mixture mixture;
  const float* update_norm = nullptr;
  int canvas_rows = 0;
  float canvas_scale = 1;
  float prompt_scale = 1;
  bool renormalise = false;
  std::array<Output, 3> outputs{};
  Fp8Rows fp8_out;  ///< For the first output.
};

/// Norms each head, rotates queries and keys, writes keys and values to the cache, and attends as `visible_keys` says.
/// Scores are not scaled.
struct Attention {
  BatchView batch;
  int heads;
  int kv_heads;
  int head_size;     ///< 256 or 512.
  bool has_values;   ///< If not, a value is its key before the gain and the rotation.
  const float* qkv;  ///< [rows][queries, keys, values if any]
  const float* query_norm;
  const float* key_norm;
  const float* frequencies;  ///< Channel `i` turns with `i + head_size / 2`, by position times `frequencies[i]`.
  float epsilon;
  int window;  ///< 0 on a global layer.
  Bf16* keys;
  Bf16* values;
  Bf16* out;  ///< [rows][heads][head_size]
  Fp8Rows fp8_out;

  [[nodiscard]] FRESCO_HOST_DEVICE int group() const { return heads / kv_heads; }
  [[nodiscard]] FRESCO_HOST_DEVICE int qkv_width() const {
    return (heads + (has_values ? 2 : 1) * kv_heads) * head_size;
  }
  [[nodiscard]] FRESCO_HOST_DEVICE std::size_t cache_offset(const Segment& segment, int position, int kv_head) const {
    return batch.cache_offset(segment, window > 0 ? kSlidingPool : kGlobalPool, position, kv_head, kv_heads, head_size);
  }
};

struct GatedMlp {
  int rows;
  const Bf16* in;
  MlpView weights;
  float* out;
};

/// Picks each row's `top_k` experts by `score_scale * (router in)`, the lower index on a tie. Their weights are a
/// softmax over those picked, times the expert's scale. Even from NaNs, the experts are valid and distinct.
struct Route {
  int rows;
  const Bf16* in;
  WeightView router;
  float score_scale;
  const float* expert_scales;
  int top_k;
  Choice* choices;  ///< [rows][top_k]
};

/// Runs each row's chosen experts, and beside them the dense MLP, which is an expert that all rows share. Padding rows
/// are routed nowhere.
struct Experts {
  BatchView batch;
  const Bf16* in;  ///< Like the shared expert's, it must be complete before the choices are made.
  const Choice* choices;
  int top_k;
  int experts;
  MlpView weights;
  Bf16* out;   ///< [rows][top_k][hidden]
  int* loads;  ///< [experts]: receives how many rows each one had.
  GatedMlp shared;
  int first_expert = 0;  ///< Of a shard, which holds `experts` from this one on and skips the choices of others.

  [[nodiscard]] FRESCO_HOST_DEVICE bool holds(int expert) const {
    return expert >= first_expert && expert < first_expert + experts;
  }
};

/// Sums the ranks' shares of a branch, and beside it their shares of a mixture. Every rank gets the same bits.
struct AllReduce {
  int rows;
  int width;
  float* values;
  const Experts* experts = nullptr;  ///< If set, its results are mixed by their weights...
  Bf16* mixture = nullptr;           ///< ...into this, [rows][width].

  [[nodiscard]] FRESCO_HOST_DEVICE int parts() const { return experts != nullptr ? 2 : 1; }
};

inline constexpr float kLeastSparseProbability = 0.001F;

/// For each canvas row: logits `softcap * tanh(table in / softcap)`, and from them the row's statistics, its draw, and
/// the next step's self-conditioning, `soft_scale * softmax(logits / schedule) table`. Logits never leave it. One that
/// is not finite makes the row's entropy NaN.
struct Head {
  BatchView batch;
  CanvasSlots slots;
  const Bf16* in;
  WeightView table;
  float softcap;
  float soft_scale;
  float* soft_state;    ///< [slot][slots.length][hidden]
  RankedToken* ranked;  ///< [slot][slots.length][kMaxAlternatives]: as many as the canvas asks for, best first.
  bool sparse = false;  ///< Self-conditioning leaves out the tokens below `kLeastSparseProbability`.
};

/// For each canvas: which rows keep their draw, the next step's input, and whether the block may end.
struct Accept {
  BatchView batch;
  CanvasSlots slots;
  int vocabulary;
};

}  // namespace fresco
