#include "backend/cuda/gemm_runner.h"

#include <algorithm>
#include <stdexcept>

#include "backend/cuda/sm80/kernels.h"
#include "backend/cuda/sm90/kernels.h"

namespace fresco::cuda {
namespace {

TokenTiles even_token_tiles(int tokens, int tile_tokens) {
  return {.tile_tokens = tile_tokens, .tokens = tokens, .max_count = ceil_div(tokens, tile_tokens)};
}

}  // namespace

// cuBLASLt is faster wherever it supports a dense matrix. The shared expert is tiled all the same for sm90's GEMM,
// which runs it in one launch with the routed experts.
bool GemmRunner::wants_tiles(const Matrix& matrix, const WeightRole& role) const {
  const bool is_routed = role.experts > 1;
  const bool joins_routed = role.experts == 1 && sm90::supports_gemm(queue_.architecture());
  return is_routed || joins_routed || !Blas::supports(queue_.architecture(), matrix.encoding());
}

Format GemmRunner::format_of(Encoding encoding) const {
  switch (encoding.kind) {
    case Encoding::Kind::bf16:
      return Format::bf16;
    case Encoding::Kind::fp8:
      return has_fp8_tensor_cores(queue_.architecture()) ? Format::fp8 : Format::fp8_as_bf16;
    case Encoding::Kind::nvfp4:
      return Format::nvfp4;
    case Encoding::Kind::affine:
      for (const Format format : {Format::affine3, Format::affine4, Format::affine8}) {
        if (code_bits(format) == encoding.bits) return format;
      }
      break;
  }
  throw std::logic_error("no CUDA kernel reads this encoding");
}

// Wider token tiles dequantise each weight less often, and narrower ones make more blocks to fill the card with.
TokenTiles GemmRunner::dense_token_tiles(const Linear& op, std::span<const int> widths) const {
  constexpr int kDequantisationInTokens = 48;  // Dequantising a K tile takes as long as multiplying this many tokens.
  const int block_tiles = op.weight.rows / kBlockTileRows;
  const auto cost = [&](int width) {
    const int blocks = block_tiles * ceil_div(op.rows, width);
    const int waves = ceil_div(blocks, queue_.sm_count());
    return waves * (width + kDequantisationInTokens);
  };
  return even_token_tiles(op.rows, std::ranges::min(widths, {}, cost));
}

Gemm GemmRunner::describe_gemm(const WeightView& weight, Format format, int experts, const TokenTiles& tiles,
                               Epilogue epilogue, void* out) {
  PackedTokens in{.capacity = round_up(tiles.tokens, kTokenAlignment), .columns = weight.columns};
  if (format == Format::fp8) in.scales = queue_.scratch<float>(in.capacity);
  in.data = queue_.scratch<std::byte>(area(in.columns / kKTileColumns, in.capacity) * in.token_bytes());
  return {.weights = weight.data,
          .row_scales = row_scales_of(weight),
          .format = format,
          .scale_groups = weight.encoding.groups(kKTileColumns),
          .k_tile_bytes = k_tile_bytes(weight.encoding),
          .block_tiles = weight.rows / experts / kBlockTileRows,
          .in = in,
          .token_tiles = tiles,
          .epilogue = epilogue,
          .out = out};
}

MlpGemms GemmRunner::describe_mlp(const MlpView& weights, int rows, int experts, const TokenTiles& tiles,
                                  Epilogue epilogue, void* out) {
  // Quantising the tokens of `down` takes a pass of its own. That pays only where the tensor cores are the limit.
  Format down_format = format_of(weights.down.encoding);
  if (down_format == Format::fp8 && rows <= kLatencyBoundRows) down_format = Format::fp8_as_bf16;
  const Gemm down = describe_gemm(weights.down, down_format, experts, tiles, epilogue, out);

  // The epilogue of `gate_up` can pack bf16 tokens for `down` itself. The GEMM for few rows reads no packed tokens.
  const bool packs = !supports_few_rows_gemm(rows) && !down.in.is_fp8();
  void* activations = down.in.data;
  if (!packs) activations = queue_.scratch<Bf16>(area(tiles.tokens, weights.width()));
  const Gemm gate_up = describe_gemm(weights.gate_up, format_of(weights.gate_up.encoding), experts, tiles,
                                     packs ? Epilogue::geglu_packed : Epilogue::geglu, activations);
  return {gate_up, down};
}

GemmRunner::GroupedMlp GemmRunner::describe_routed_experts(const Experts& op, int tile_tokens) {
  // At worst, each expert's tokens end with a partial tile and with the widest gap.
  const int rows = op.batch.shape.rows;
  const int choices = rows * op.top_k;
  const int max_tiles = choices / tile_tokens + op.experts;
  const TokenTiles tiles{.tile_tokens = tile_tokens,
                         .tokens = choices + (kTokenAlignment - 1) * op.experts,
                         .max_count = max_tiles,
                         .list = queue_.scratch<TokenTile>(max_tiles),
                         .list_size = queue_.scratch<int>(1)};

  MlpGemms gemms = describe_mlp(op.weights, rows, op.experts, tiles, Epilogue::bf16, op.out);
  int* choice_indices = queue_.scratch<int>(gemms.down.in.capacity);
  gemms.down.out_indices = choice_indices;
  return {gemms, {.op = op, .token_tiles = tiles, .routed = gemms.gate_up.in, .choice_indices = choice_indices}};
}

void GemmRunner::tiled_linear(const Linear& op, Epilogue epilogue, void* out) {
  const auto describe = [&](const TokenTiles& tiles) {
    return describe_gemm(op.weight, format_of(op.weight.encoding), 1, tiles, epilogue, out);
  };
  if (supports_few_rows_gemm(op.rows)) {
    few_rows_gemm(queue_, op.name, {describe({.tokens = op.rows}), op.in});
  } else if (sm90::supports_gemm(queue_.architecture())) {
    const Gemm gemm = describe(dense_token_tiles(op, sm90::kTokenTileWidths));
    int* work_counter = queue_.scratch<int>(1);
    pack_tokens(queue_, op.in, op.rows, gemm.in, work_counter);
    sm90::run_gemm(queue_, op.name, gemm, work_counter);
  } else {
    const Gemm gemm = describe(dense_token_tiles(op, sm80::kTokenTileWidths));
    pack_tokens(queue_, op.in, op.rows, gemm.in);
    sm80::run_gemm(queue_, op.name, gemm);
  }
}

void GemmRunner::row_major_linear(Linear op) {
  const bool needs_quantising = op.weight.fp8_scales != nullptr && op.fp8_in.codes == nullptr;
  if (needs_quantising) {
    op.fp8_in.codes = queue_.scratch<std::uint8_t>(area(op.rows, op.weight.columns));
    op.fp8_in.scales = queue_.scratch<float>(op.rows);
    quantise_to_fp8(queue_, op.in, op.rows, op.weight.columns, op.fp8_in);
  }
  if (supports_few_rows_fp8_gemm(op)) {
    few_rows_fp8_gemm(queue_, op);
  } else {
    blas_.linear(queue_, op);
  }
}

void GemmRunner::linear(const Linear& op) {
  if (op.weight.tiled) {
    tiled_linear(op, Epilogue::f32, op.out);
  } else {
    row_major_linear(op);
  }
}

void GemmRunner::gated_mlp(const GatedMlp& op) {
  const int width = op.weights.width();
  auto* activations = queue_.scratch<Bf16>(area(op.rows, width));
  Linear gate_up{"mlp.gate_up", op.rows, op.in, op.weights.gate_up};
  if (gate_up.weight.tiled) {
    tiled_linear(gate_up, Epilogue::geglu, activations);
  } else {
    gate_up.out = queue_.scratch<float>(area(op.rows, 2 * width));
    row_major_linear(gate_up);
    apply_geglu(queue_, gate_up.out, op.rows, width, activations);
  }
  linear({"mlp.down", op.rows, activations, op.weights.down, op.out});
}

void GemmRunner::experts(const Experts& op) {
  if (supports_few_rows_gemm(op.batch.shape.rows)) {
    few_rows_experts(op);
  } else if (sm90::supports_gemm(queue_.architecture())) {
    sm90_experts(op);
  } else {
    sm80_experts(op);
  }
}

// There is one launch for gate_up and one for down. The shared expert joins them if it is tiled.
void GemmRunner::few_rows_experts(const Experts& op) {
  MlpGemms shared{};
  if (op.shared.weights.gate_up.tiled && op.shared.weights.down.tiled) {
    const TokenTiles all_rows{.tokens = op.shared.rows};
    shared = describe_mlp(op.shared.weights, op.shared.rows, 1, all_rows, Epilogue::f32, op.shared.out);
  } else {
    gated_mlp(op.shared);
  }
  const int rows = op.batch.shape.rows;
  const TokenTiles all_choices{.tokens = rows * op.top_k};
  const MlpGemms routed = describe_mlp(op.weights, rows, op.experts, all_choices, Epilogue::bf16, op.out);

  const auto down_of = [](const MlpGemms& mlp) {
    return FewRowsGemm{mlp.down, static_cast<const Bf16*>(mlp.gate_up.out)};
  };
  few_rows_gemm(queue_, "moe.gate_up", {shared.gate_up, op.shared.in}, {routed.gate_up, op.in}, op);
  few_rows_gemm(queue_, "moe.down", down_of(shared), down_of(routed), op);
}

// One dispatch and one persistent kernel serve both the routed experts and the shared one.
void GemmRunner::sm90_experts(const Experts& op) {
  auto [routed, dispatch] = describe_routed_experts(op, sm90::kMaxTileTokens);
  const TokenTiles all_rows = even_token_tiles(op.shared.rows, sm90::kMaxTileTokens);
  const MlpGemms shared = describe_mlp(op.shared.weights, op.shared.rows, 1, all_rows, Epilogue::f32, op.shared.out);
  const std::array mlps{shared, routed};
  const std::size_t counters = sm90::work_counters_for(mlps);
  dispatch.shared = shared.gate_up.in;
  dispatch.work_counters = {queue_.scratch<int>(counters), counters};

  dispatch_tokens(queue_, dispatch);
  sm90::run_mlps(queue_, "moe.grouped_gemm", mlps, dispatch.work_counters.data());
}

// Each GEMM is a launch, and the shared expert runs beside them in a branch of the graph.
void GemmRunner::sm80_experts(const Experts& op) {
  const GroupedMlp routed = describe_routed_experts(op, sm80::kMaxTileTokens);
  const Gemm& gate_up = routed.gemms.gate_up;
  const Gemm& down = routed.gemms.down;
  const auto run_shared = [&] { gated_mlp(op.shared); };
  const auto run_routed = [&] {
    dispatch_tokens(queue_, routed.dispatch);
    sm80::run_gemm(queue_, "moe.gate_up", gate_up);
    if (gate_up.epilogue != Epilogue::geglu_packed) {
      pack_tokens(queue_, static_cast<const Bf16*>(gate_up.out), gate_up.token_tiles.tokens, down.in);
    }
    sm80::run_gemm(queue_, "moe.down", down);
  };
  queue_.fork_and_join(run_shared, run_routed);
}

}  // namespace fresco::cuda
