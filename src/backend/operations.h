// The operations that the model is wired from. Each is as large as a backend can usefully fuse. Pointers are device
// addresses, and matrices are dense and row-major. Padding rows may hold anything, and never affect another row.
//
// `norm(x)` is RMSNorm without a weight: x / sqrt(mean(x²) + ε).
//
// A row's result never depends on the rest of its batch, to the bit. So each sum has a fixed order, and each rounding a
// fixed place, whatever the number of rows.
//
// A GEMM reads bf16 and accumulates in float32, with three exceptions:
// - A matrix that `takes_fp8` reads its input in e4m3.
// - A matrix that `multiplies_int8` rounds its input to int8, with a scale for each `kInt8Group` values.
// - With routed experts of 3 or 4 affine bits, a CPU that has int8 dot products quantises each group of inputs to int8.
#pragma once

#include <array>

#include "backend/batch.h"
#include "backend/canvas.h"
#include "base/limits.h"
#include "quant/encoding.h"

namespace fresco {

inline constexpr int kInt8Group = 32;

struct OffloadedExperts;  // The backend defines it.

/// A matrix as `Backend::upload` left it: one row for each output channel.
struct WeightView {
  const std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;
  Encoding encoding;
  bool tiled = false;            ///< It is stored in tiles, in an order that only the backend's GEMMs know.
  bool takes_fp8 = false;        ///< Its `GemmInput` must be in e4m3.
  bool multiplies_int8 = false;  ///< Its GEMM takes bf16, and rounds that to int8 itself.
  bool waits_in_host = false;    ///< `data` is in host RAM, and is copied to the device for each GEMM.
  /// If set, this host address says where each expert lies, and `data` is null.
  OffloadedExperts* offloaded = nullptr;

  /// The address of a row of an embedding table. Such tables are always bf16 and row-major.
  [[nodiscard]] FRESCO_HOST_DEVICE const Bf16* row(int index) const {
    return reinterpret_cast<const Bf16*>(data) + area(index, columns);
  }
};

/// The activations that a GEMM reads. The operation before the GEMM writes them in the type that its matrix takes.
struct GemmInput {
  Bf16* values = nullptr;
  /// If set, there is a scale for each row, and the memory of `values` holds `fp8_codes` instead.
  float* fp8_scales = nullptr;

  [[nodiscard]] FRESCO_HOST_DEVICE bool is_fp8() const { return fp8_scales != nullptr; }
  [[nodiscard]] FRESCO_HOST_DEVICE std::uint8_t* fp8_codes() const { return reinterpret_cast<std::uint8_t*>(values); }
};

/// A LoRA's rank is padded with zeros to a multiple of this.
inline constexpr int kLoraRankGranule = 32;
/// A matrix stacks at most the query, key and value projections.
inline constexpr int kMaxLoraParts = 3;

/// The two factors of one delta of one matrix. They are finite, and `b` includes the adapter's scale.
struct LoraFactors {
  const Bf16* a = nullptr;  ///< [part][rank][inputs]
  const Bf16* b = nullptr;  ///< [outputs][rank]
  int rank = 0;             ///< If it is 0, this delta leaves the matrix as it is.
};

/// The LoRA deltas of a GEMM whose matrix is not plain. Each row may take another delta, or none. A matrix that stacks
/// several projections has as many parts, and each part has an `a` of its own:
///
///   shrunk[part] = a[part] in
///   out[o]       = weight[o] · in + b[o] · shrunk[part_of(o)]
///
/// `a` reads the `GemmInput` as it is, in bf16 or e4m3, and never as int8. A backend may round `shrunk`, and the first
/// term, to bf16. A row without a delta gets the same result as it does without any `Lora`.
struct Lora {
  const Row* rows = nullptr;             ///< The GEMM's rows, which name their deltas.
  const LoraFactors* factors = nullptr;  ///< [delta]. If it is null, the GEMM has no deltas.
  int max_rank = 0;                      ///< Over all deltas.
  int parts = 1;
  std::array<int, kMaxLoraParts> part_ends{};  ///< The output after each part's last, which is a multiple of 64.

  [[nodiscard]] FRESCO_HOST_DEVICE bool is_set() const { return factors != nullptr; }
  [[nodiscard]] FRESCO_HOST_DEVICE int outputs() const { return part_ends[parts - 1]; }
  [[nodiscard]] FRESCO_HOST_DEVICE int part_of(int output) const {
    if (output < part_ends[0]) return 0;
    return output < part_ends[1] ? 1 : 2;
  }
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
  GemmInput in;
  WeightView weight;
  Bf16* out = nullptr;
  float* float_out = nullptr;  ///< If set, it takes the result instead. The matrix must not be tiled.
  Lora lora;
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
    const Bf16* values = nullptr;
    const float* norm_weight = nullptr;
  };
  struct Mixture {
    const Bf16* results = nullptr;  ///< [rows][top_k][width]
    const Choice* choices = nullptr;
    int top_k = 0;
    const float* norm_weight = nullptr;
  };
  struct Output {
    const float* norm_weight = nullptr;
    GemmInput to;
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
};

/// Applies RMSNorm to each head and RoPE to queries and keys, writes keys and values to the KV cache, and attends under
/// the mask that `visible_keys` gives. Scores are not divided by the square root of the head size.
struct Attention {
  BatchView batch;
  int heads;
  int kv_heads;
  int head_size;    ///< 256 or 512.
  bool has_values;  ///< If false, a value is its key before the norm weight and RoPE.
  const Bf16* qkv;  ///< [rows][queries, keys, values if any]
  const float* query_norm;
  const float* key_norm;
  const float* frequencies;  ///< RoPE rotates channels `i` and `i + head_size / 2` by `position * frequencies[i]`.
  float epsilon;
  int window;  ///< 0 on a global layer.
  Bf16* keys;  ///< The layer's KV cache, like `values`.
  Bf16* values;
  GemmInput out;  ///< [rows][heads][head_size]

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
  GemmInput in;
  MlpView weights;
  Bf16* out;
  Lora gate_up_lora;  ///< Its two parts are the gate and the up projection. Their deltas come before the GELU.
  Lora down_lora;
};

/// Which rows go to which experts. Padding rows are in no expert's list.
struct Routing {
  int top_k;
  Choice* choices;  ///< [rows][top_k]
  int* loads;       ///< [expert]: the length of its lists.
  // These two are [expert][rows]. They list an expert's rows in any order, but both in the same.
  int* listed_rows;
  int* listed_choices;  ///< The index in `choices`.
};

/// An `AddRmsNorm`, and the MoE router on its last output.
///
/// The router chooses each row's `top_k` experts by the scores `score_scale * (router in)`, and the lower index wins a
/// tie. A routing weight is the softmax over the chosen scores, times the expert's scale. Even if the scores are NaN,
/// the chosen experts are valid and distinct.
struct Route {
  BatchView batch;
  AddRmsNorm norm;
  WeightView router;
  float score_scale;
  const float* expert_scales;
  Routing routing;                 ///< Its loads must be zero.
  const Choice* pinned = nullptr;  ///< [rows][top_k]. If set, these take the place of what the router chose.

  [[nodiscard]] FRESCO_HOST_DEVICE Bf16* router_in() const { return norm.outputs.back().to.values; }
};

/// The MoE's grouped GEMMs. It runs each row's chosen experts, and also the dense MLP, which acts as a shared expert.
struct Experts {
  GemmInput in;
  Routing routing;
  int experts;
  MlpView weights;
  Bf16* out;  ///< [rows][top_k][hidden]
  GatedMlp shared;
  int first_expert = 0;  ///< A rank holds `experts` experts from this one on, and skips choices of the others.

  [[nodiscard]] FRESCO_HOST_DEVICE int rows() const { return shared.rows; }
  [[nodiscard]] FRESCO_HOST_DEVICE bool holds(int expert) const {
    return expert >= first_expert && expert < first_expert + experts;
  }
};

/// Sums `values` over the ranks, in place. With `experts`, each rank also mixes the results of its own experts by their
/// routing weights, and the sum over the ranks goes to `mixture`. Every rank gets the same bits.
struct AllReduce {
  int rows;
  int width;
  Bf16* values;
  const Experts* experts = nullptr;  ///< This one is a host address, valid during the call.
  Bf16* mixture = nullptr;           ///< [rows][width]

  [[nodiscard]] FRESCO_HOST_DEVICE int parts() const { return experts != nullptr ? 2 : 1; }
};

inline constexpr float kLeastSparseProbability = 0.001F;
/// A row is certain if its top token has this probability. The other tokens then weigh less than the rounding of bf16.
inline constexpr float kCertainProbability = 1 - 0x1p-10F;

/// The LM head, fused with sampling. For each canvas row:
///
///   logits     = softcap * tanh(table in / softcap)
///   p          = softmax(logits / schedule)
///   soft_state = soft_scale * p table            the next step's self-conditioning
///
/// An adaptive canvas chooses its schedule from these same logits. Each of its rows first gets its
/// `untempered_entropy`, and then `adapt_schedule` puts the schedule into the canvas's status.
///
/// For a certain row, a backend may take `p` as 1 at the top token, and so leave the row out of that last GEMM.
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
