#include "backend/cuda/gemm_runner.h"

#include <algorithm>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/sm90/kernels.h"

namespace fresco::cuda {

// cuBLASLt is quicker for dense bf16, and for dense FP8 on Hopper, the one card on which it takes a scale for each row.
// There the shared expert is tiled all the same, to join the others' launch.
bool Products::wants_tiles(const Matrix& matrix, const WeightRole& role) const {
  if (role.experts > 1 || (role.experts == 1 && sm90::supports_gemm(queue_.architecture()))) return true;
  return !Blas::supports(queue_.architecture(), matrix.encoding());
}

Format Products::format_of(Encoding encoding) const {
  if (encoding == kBf16) return Format::bf16;
  if (encoding == kNvfp4) return Format::nvfp4;
  if (encoding == kFp8) return queue_.architecture() == Architecture::sm80 ? Format::fp8_as_bf16 : Format::fp8;
  return encoding.bits == 3 ? Format::affine3 : encoding.bits == 4 ? Format::affine4 : Format::affine8;
}

// Wider tiles decode each weight less often, and narrower ones fill the card.
TokenTiles Products::even_tiles(int rows, int bands) const {
  constexpr int kDecodingAsTokens = 48;
  const auto cost = [&](int size) {
    return ceil_div(bands * ceil_div(rows, size), queue_.multiprocessors()) * (size + kDecodingAsTokens);
  };
  const int size = sm90::supports_gemm(queue_.architecture())
                       ? std::ranges::min({sm90::kTileTokens, 64, 32, 16}, {}, cost)
                       : std::ranges::min({sm80::kTileTokens, 48, 32, 16}, {}, cost);
  return {.size = size, .rows = rows, .most = ceil_div(rows, size)};
}

Product Products::describe(const WeightView& weight, Format format, int experts, const TokenTiles& tiles, Result result,
                           void* out) {
  Operand in{.slots = round_up(tiles.rows, kSlotGranule), .columns = weight.columns};
  if (format == Format::fp8) in.scales = queue_.scratch<float>(in.slots);
  in.data = queue_.scratch<std::byte>(area(in.columns / kTileColumns, in.slots) * in.row_bytes());
  return {.weights = weight.data,
          .row_scales = row_scales_of(weight),
          .format = format,
          .groups = weight.encoding.groups(kTileColumns),
          .tile_bytes = tile_bytes(weight.encoding),
          .bands = weight.rows / experts / kBandRows,
          .in = in,
          .tiles = tiles,
          .result = result,
          .out = out};
}

// An FP8 operand needs a pass of its own, for its rows' scales. That only pays where arithmetic bounds the product.
MlpProducts Products::describe(const MlpView& weights, int rows, int experts, const TokenTiles& tiles, Result result,
                               void* out) {
  Format format = format_of(weights.down.encoding);
  if (format == Format::fp8 && rows <= kLatencyBoundRows) format = Format::fp8_as_bf16;
  const Product down = describe(weights.down, format, experts, tiles, result, out);
  const bool direct = rows > kFewRows && !down.in.is_fp8();
  return {describe(weights.gate_up, format_of(weights.gate_up.encoding), experts, tiles,
                   direct ? Result::gated_operand : Result::gated,
                   direct ? static_cast<void*>(down.in.data) : queue_.scratch<Bf16>(area(tiles.rows, weights.width()))),
          down};
}

void Products::multiply(const char* name, const Bf16* in, const Product& product) {
  int* counter = sm90::supports_gemm(queue_.architecture()) ? queue_.scratch<int>(1) : nullptr;
  sm80::make_operand(queue_, in, product.tiles.rows, product.in, counter);
  if (sm90::supports_gemm(queue_.architecture())) {
    sm90::multiply(queue_, name, product, counter);
  } else {
    sm80::multiply(queue_, name, product);
  }
}

void Products::multiply_dense(const Linear& op, Result result, void* out) {
  const Product product = describe(op.weight, format_of(op.weight.encoding), 1,
                                   even_tiles(op.rows, op.weight.rows / kBandRows), result, out);
  if (op.rows <= kFewRows) {
    sm80::multiply_few(queue_, op.name, {product, op.in});
  } else {
    multiply(op.name, op.in, product);
  }
}

void Products::linear(const Linear& op) {
  if (op.weight.tiled) {
    multiply_dense(op, Result::f32, op.out);
    return;
  }
  Linear ready = op;
  if (op.weight.fp8_scales != nullptr && op.fp8_in.codes == nullptr) {
    ready.fp8_in = {queue_.scratch<std::uint8_t>(area(op.rows, op.weight.columns)), queue_.scratch<float>(op.rows)};
    sm80::quantise_rows(queue_, op.in, op.rows, op.weight.columns, ready.fp8_in);
  }
  if (op.weight.fp8_scales != nullptr && op.rows <= kFewRows) {
    sm80::multiply_few_fp8(queue_, ready);
  } else {
    blas_.project(queue_, ready);
  }
}

void Products::gated_mlp(const GatedMlp& op) {
  const int width = op.weights.width();
  auto* gated = queue_.scratch<Bf16>(area(op.rows, width));
  Linear gate_up{"mlp.gate_up", op.rows, op.in, op.weights.gate_up};
  if (gate_up.weight.tiled) {
    multiply_dense(gate_up, Result::gated, gated);
  } else {
    gate_up.out = queue_.scratch<float>(area(op.rows, 2 * width));
    linear(gate_up);
    sm80::apply_gate(queue_, gate_up.out, op.rows, width, gated);
  }
  linear({"mlp.down", op.rows, gated, op.weights.down, op.out});
}

void Products::few_experts(const Experts& op) {
  MlpProducts shared{};
  if (op.shared.weights.gate_up.tiled && op.shared.weights.down.tiled) {
    shared = describe(op.shared.weights, op.shared.rows, 1, {.rows = op.shared.rows}, Result::f32, op.shared.out);
  } else {
    gated_mlp(op.shared);
  }
  const MlpProducts routed = describe(op.weights, op.batch.shape.rows, op.experts,
                                      {.rows = op.batch.shape.rows * op.top_k}, Result::bf16, op.out);
  const auto second = [](const MlpProducts& mlp) {
    return FewRows{mlp.down, static_cast<const Bf16*>(mlp.gate_up.out)};
  };
  sm80::multiply_few(queue_, "experts.gate_up", {shared.gate_up, op.shared.in}, {routed.gate_up, op.in}, op);
  sm80::multiply_few(queue_, "experts.down", second(shared), second(routed), op);
}

void Products::experts(const Experts& op) {
  if (op.batch.shape.rows <= kFewRows) {
    few_experts(op);
    return;
  }
  const int choices = op.batch.shape.rows * op.top_k;
  const int size = sm90::supports_gemm(queue_.architecture()) ? sm90::kTileTokens : sm80::kTileTokens;
  const int most = choices / size + op.experts;
  const TokenTiles tiles{size, choices + (kSlotGranule - 1) * op.experts, most, queue_.scratch<TokenTile>(most),
                         queue_.scratch<int>(1)};
  MlpProducts routed = describe(op.weights, op.batch.shape.rows, op.experts, tiles, Result::bf16, op.out);
  Dispatch dispatch{op, tiles, routed.gate_up.in, queue_.scratch<int>(routed.down.in.slots)};
  routed.down.out_rows = dispatch.choices;
  if (!sm90::supports_gemm(queue_.architecture())) {
    queue_.side_by_side([&] { gated_mlp(op.shared); },
                        [&] {
                          sm80::dispatch(queue_, dispatch);
                          sm80::multiply(queue_, "experts.gate_up", routed.gate_up);
                          if (routed.gate_up.result == Result::gated)
                            sm80::make_operand(queue_, static_cast<const Bf16*>(routed.gate_up.out), tiles.rows,
                                               routed.down.in, nullptr);
                          sm80::multiply(queue_, "experts.down", routed.down);
                        });
    return;
  }
  const TokenTiles all_rows{size, op.shared.rows, ceil_div(op.shared.rows, size)};
  const std::array mlps{describe(op.shared.weights, op.shared.rows, 1, all_rows, Result::f32, op.shared.out), routed};
  const std::size_t counters = sm90::counters_for(mlps);
  dispatch.shared = mlps.front().gate_up.in;
  dispatch.counters = {queue_.scratch<int>(counters), counters};
  sm80::dispatch(queue_, dispatch);
  sm90::run_mlps(queue_, "experts", mlps, dispatch.counters.data());
}

}  // namespace fresco::cuda
