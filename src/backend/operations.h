// The operations that the model is wired from. Each is as large as a backend can usefully fuse. Pointers are device
// addresses, and matrices are dense and row-major. Padding rows may hold anything, and never affect another row.
//
// `norm(x)` is RMSNorm without a weight: x / sqrt(mean(x²) + ε).
//
// A GEMM reads bf16 and accumulates in float32, with two exceptions:
// - With FP8 weights, a card that has FP8 tensor cores quantises each input row to e4m3, with a scale for the row. It
//   keeps bf16 for a tiled matrix in a batch of at most `kFewRows`, and for the experts' down projections in a batch of
//   at most `kLatencyBoundRows`.
// - With routed experts of 3 or 4 affine bits, a CPU that has int8 dot products quantises each group of inputs to int8.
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
  bool tiled = false;  ///< It is stored in tiles, in an order that only the backend's GEMMs know.
  /// One scale for each row, if `linear` wants its input as `Fp8Rows`. Otherwise it is null.
  const float* fp8_scales = nullptr;

  /// The address of a row of an embedding table. Such tables are always bf16 and row-major.
  [[nodiscard]] FRESCO_HOST_DEVICE const Bf16* row(int index) const {
    return reinterpret_cast<const Bf16*>(data) + area(index, columns);
  }
};

/// For a batch of up to this many rows, a card's kernels are chosen for latency rather than throughput.
inline constexpr int kLatencyBoundRows = 512;

/// Activations in e4m3, with one scale for each row. An operation that is given an `fp8_out` writes its result there
/// instead of writing bf16.
struct Fp8Rows {
  std::uint8_t* codes = nullptr;
  float* scales = nullptr;
};

/// The weights of `down(gelu_tanh(gate x) * up x)`. In `gate_up` the gate's rows come first. For routed experts, each
/// of the two matrices holds all experts, one after the other.
struct MlpView {
  WeightView gate_up;
  WeightView down;

  [[nodiscard]] FRESCO_HOST_DEVICE int hidden() const { return gate_up.columns; }
  [[nodiscard]] FRESCO_HOST_DEVICE int width() const { return down.columns; }
};

/// Writes `scale * table[token]` to `out` for each row. The rows of an image get its soft tokens instead, unscaled.
/// Each canvas row also gets in `soft_out` the self-conditioning that `Head` left at the last step, or zeros at step 0.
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

/// A GEMM: `out = in weightᵀ`.
struct Linear {
  const char* name;  ///< Its row in a profile.
  int rows;
  const Bf16* in;
  WeightView weight;
  float* out;
  Fp8Rows fp8_in;         ///< If set, it is read instead of `in`.
  bool unscaled = false;  ///< With `fp8_in`, the epilogue applies no scales. The next `AddRmsNorm` does so faster.
};

/// One of the experts that the router chose for a row, with its routing weight.
struct Choice {
  int expert;
  float weight;
};

/// A fused residual add and RMSNorm: everything that happens to the residual stream between two GEMMs.
///
///   mixture    = the sum over a row's choices of weight * result
///   update     = norm(branch) * branch.norm_weight + norm(mixture) * mixture.norm_weight
///   update     = norm(update) * update_norm
///   residual   = (residual + update) * (canvas_scale on a canvas row, prompt_scale on any other)
///   residual   = norm(residual), if `renormalise`
///   outputs[i] = norm(residual) * outputs[i].norm_weight
///
/// A term whose values are null is left out, and so is a norm whose weight is null.
struct AddRmsNorm {
  struct Branch {
    const float* values = nullptr;
    const float* norm_weight = nullptr;
    /// The FP8 scales that an unscaled `Linear` left to be applied here.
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
  Fp8Rows fp8_out;  ///< If set, it takes the first output.
};

/// Applies RMSNorm to each head and RoPE to queries and keys, writes keys and values to the KV cache, and attends under
/// the mask that `visible_keys` gives. Scores are not divided by the square root of the head size.
struct Attention {
  BatchView batch;
  int heads;
  int kv_heads;
  int head_size;     ///< 256 or 512.
  bool has_values;   ///< If false, a value is its key before the norm weight and RoPE.
  const float* qkv;  ///< [rows][queries, keys, values if any]
  const float* query_norm;
  const float* key_norm;
  const float* frequencies;  ///< RoPE rotates channels `i` and `i + head_size / 2` by `position * frequencies[i]`.
  float epsilon;
  int window;  ///< 0 on a global layer.
  Bf16* keys;  ///< The layer's KV cache, like `values`.
  Bf16* values;
  Bf16* out;  ///< [rows][heads][head_size]
  Fp8Rows fp8_out;

  /// How many query heads share a KV head.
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

/// The MoE router. It chooses each row's `top_k` experts by the scores `score_scale * (router in)`, and the lower index
/// wins a tie. A routing weight is the softmax over the chosen scores, times the expert's scale. Even if the scores are
/// NaN, the chosen experts are valid and distinct.
struct Route {
  int rows;
  const Bf16* in;
  WeightView router;
  float score_scale;
  const float* expert_scales;
  int top_k;
  Choice* choices;  ///< [rows][top_k]
};

/// The MoE's grouped GEMMs. It runs each row's chosen experts, and also the dense MLP, which acts as a shared expert.
/// Padding rows go to no routed expert.
struct Experts {
  BatchView batch;
  /// This and `shared.in` must be written before `Route` is called, since a backend may overlap the two operations.
  const Bf16* in;
  const Choice* choices;
  int top_k;
  int experts;
  MlpView weights;
  Bf16* out;   ///< [rows][top_k][hidden]
  int* loads;  ///< [experts]: receives the number of rows that chose each expert.
  GatedMlp shared;
  int first_expert = 0;  ///< A rank holds `experts` experts from this one on, and skips choices of the others.

  [[nodiscard]] FRESCO_HOST_DEVICE bool holds(int expert) const {
    return expert >= first_expert && expert < first_expert + experts;
  }
};

/// Sums `values` over the ranks, in place. With `experts`, each rank also mixes the results of its own experts by their
/// routing weights, and the sum over the ranks goes to `mixture`. Every rank gets the same bits.
struct AllReduce {
  int rows;
  int width;
  float* values;
  const Experts* experts = nullptr;  ///< This one is a host address, valid during the call.
  Bf16* mixture = nullptr;           ///< [rows][width]

  [[nodiscard]] FRESCO_HOST_DEVICE int parts() const { return experts != nullptr ? 2 : 1; }
};

inline constexpr float kLeastSparseProbability = 0.001F;

/// The LM head, fused with sampling. For each canvas row:
///
///   logits     = softcap * tanh(table in / softcap)
///   p          = softmax(logits / schedule)
///   soft_state = soft_scale * p table            the next step's self-conditioning
///
/// The row's argmax, entropy, confidence and sampled token go to its slot. The logits are not an output. If one of them
/// is not finite, the row's entropy is NaN.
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

/// Decides for each canvas which rows keep their sampled token, what the next step reads, and whether the block may
/// end.
struct Accept {
  BatchView batch;
  CanvasSlots slots;
  int vocabulary;
};

}  // namespace fresco
