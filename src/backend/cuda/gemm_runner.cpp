#include "backend/cuda/gemm_runner.h"

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/memory_costs.h"
#include "backend/cuda/sm80/kernels.h"
#include "backend/cuda/sm90/kernels.h"

namespace fresco::cuda {

// A down projection's input comes from many blocks, none of which knows the row's scale. So it stays bf16.
WeightView GemmRunner::layout_of(const Matrix& matrix, const WeightRole& role) const {
  const bool can_take_fp8 = matrix.encoding() == kFp8 && has_fp8_tensor_cores(queue_.architecture()) &&
                            matrix.columns() % k_tile_columns(/*takes_fp8=*/true) == 0;
  // NVFP4's many small groups would cost as much as int8 saves.
  const bool can_be_int8 = matrix.encoding().group > 0 && matrix.encoding() != kNvfp4;
  return {.rows = matrix.rows(),
          .columns = matrix.columns(),
          .encoding = matrix.encoding(),
          .tiled = role.use != WeightRole::Use::plain,
          .takes_fp8 = can_take_fp8 && role.use != WeightRole::Use::down,
          .multiplies_int8 = can_be_int8 && prefers_int8(queue_.architecture())};
}

void GemmRunner::plain(const char* name, const PlainGemm& gemm) {
  (queue_.is_sm90() ? sm90::plain_gemm : sm80::plain_gemm)(queue_, name, gemm);
}

WeightView GemmRunner::on_card(const WeightView& weight) {
  if (!weight.waits_in_host) return weight;
  auto* copy = queue_.scratch<std::byte>(bytes_of(weight));
  queue_.record_host_work([copy, weight, stream = queue_.stream()] {
    check(cudaMemcpyAsync(copy, weight.data, bytes_of(weight), cudaMemcpyHostToDevice, stream), "fetching a matrix");
  });
  queue_.launched("fetch");
  return {copy, weight.rows, weight.columns, weight.encoding};
}

void GemmRunner::tiled(const char* name, const Gemm& gemm) {
  (queue_.is_sm90() ? sm90::linear : sm80::run_gemm)(queue_, name, gemm);
}

Bf16* GemmRunner::room_for_input(const WeightView& reader, int rows) {
  const std::size_t values = area(rows, reader.columns);
  if (!reader.multiplies_int8) return queue_.scratch<Bf16>(values);
  return reinterpret_cast<Bf16*>(queue_.scratch<Int8Tokens>(values / sizeof(Int8Tokens::codes)));
}

GemmInput GemmRunner::input_for(const WeightView& reader, const GemmInput& in, int rows) {
  if (!reader.multiplies_int8) return in;
  Bf16* rounded = room_for_input(reader, rows);
  sm80::round_to_int8(queue_, in.values, area(rows, reader.columns), Scaling::of(reader).groups,
                      reinterpret_cast<Int8Tokens*>(rounded));
  return {rounded};
}

void GemmRunner::dense(const Linear& op, bool gated) {
  Gemm gemm = Gemm::of(op.weight, gated, input_for(op.weight, op.in, op.rows), {op.rows}, op.out);
  gemm.shrunk = shrink(queue_, op.lora, {op.in, op.rows, op.weight.columns});
  tiled(op.name, gemm);
}

void GemmRunner::linear(const Linear& op) {
  if (op.weight.tiled) {
    dense(op, /*gated=*/false);
  } else {
    plain(op.name, {op.rows, op.in.values, on_card(op.weight), op.out, op.float_out});
  }
}

MlpGemms GemmRunner::prepare_mlp(const MlpView& weights, const GemmInput& in, const TokenLists& first,
                                 const TokenLists& second, int results, Bf16* out) {
  Bf16* activations = room_for_input(weights.down, results);
  MlpGemms gemms{
      Gemm::of(weights.gate_up, /*gated=*/true, input_for(weights.gate_up, in, first.rows), first, activations),
      Gemm::of(weights.down, /*gated=*/false, {activations}, second, out)};
  if (weights.down.multiplies_int8) gemms.gate_up.int8_reader_groups = gemms.down.scaling.groups;
  return gemms;
}

MlpGemms GemmRunner::prepare_dense_mlp(const GatedMlp& op) {
  return prepare_mlp(op.weights, op.in, {op.rows}, {op.rows}, op.rows, op.out);
}

// The first GEMM reads the row that made a choice. Its result and the second's lie at the index of the choice.
MlpGemms GemmRunner::prepare_routed_experts(const Experts& op) {
  const Routing& routing = op.routing;
  const std::size_t first_list = area(op.first_expert, op.rows());
  const int* choices = routing.listed_choices + first_list;
  const auto reading = [&](const int* in_rows) {
    return TokenLists{op.rows(), op.experts, routing.loads + op.first_expert, in_rows, choices};
  };
  return prepare_mlp(op.weights, op.in, reading(routing.listed_rows + first_list), reading(choices),
                     op.rows() * routing.top_k, op.out);
}

void GemmRunner::gated_mlp(const GatedMlp& op) {
  if (op.gate_up_lora.is_set() || op.down_lora.is_set()) {
    // The deltas read bf16, so the first GEMM may not round its result to int8 itself.
    auto* activations = queue_.scratch<Bf16>(area(op.rows, op.weights.width()));
    dense({"mlp.gate_up", op.rows, op.in, op.weights.gate_up, activations, nullptr, op.gate_up_lora}, /*gated=*/true);
    dense({"mlp.down", op.rows, {activations}, op.weights.down, op.out, nullptr, op.down_lora}, /*gated=*/false);
    return;
  }
  if (op.weights.gate_up.tiled) {
    const MlpGemms gemms = prepare_dense_mlp(op);
    tiled("mlp.gate_up", gemms.gate_up);
    tiled("mlp.down", gemms.down);
    return;
  }
  const MlpView weights{on_card(op.weights.gate_up), on_card(op.weights.down)};
  const int width = weights.width();
  const int most_rows = std::min(op.rows, kPlainMlpRows);
  auto* gate_up = queue_.scratch<float>(area(most_rows, 2 * width));
  auto* activations = queue_.scratch<Bf16>(area(most_rows, width));
  for (int first = 0; first < op.rows; first += most_rows) {
    const int rows = std::min(most_rows, op.rows - first);
    const std::size_t offset = area(first, weights.hidden());
    plain("mlp.gate_up", {.rows = rows, .in = op.in.values + offset, .weight = weights.gate_up, .float_out = gate_up});
    apply_geglu(queue_, gate_up, rows, width, activations);
    plain("mlp.down", {rows, activations, weights.down, op.out + offset});
  }
}

void GemmRunner::run_routed(const MlpGemms& routed, int choices) {
  sm80::run_grouped_gemm(queue_, "moe.gate_up", routed.gate_up, choices);
  sm80::run_grouped_gemm(queue_, "moe.down", routed.down, choices);
}

// The down projection's input first exists inside the kernel, so its deltas follow in launches of their own.
void GemmRunner::run_moe(const GatedMlp& shared, const MlpGemms& routed) {
  MlpGemms gemms = prepare_dense_mlp(shared);
  const LoraInput input{shared.in, shared.rows, shared.weights.hidden(), /*is_ready=*/queue_.forks_early()};
  gemms.gate_up.shrunk = shrink(queue_, shared.gate_up_lora, input);
  sm90::moe(queue_, gemms, routed);
  if (!shared.down_lora.is_set()) return;
  const ShrunkLora shrunk = shrink(queue_, shared.down_lora, {gemms.down.in, shared.rows, shared.weights.width()});
  expand(queue_, shrunk, shared.out);
}

void GemmRunner::experts(const Experts& op) {
  OffloadedExperts* offloaded = op.weights.gate_up.offloaded;
  const int choices = op.rows() * op.routing.top_k;
  MlpGemms routed{};
  const auto prepare_resident = [&] {
    if (offloaded != nullptr) fetcher_.mark_routed();
    routed = prepare_routed_experts(op);
    if (offloaded == nullptr) return;
    routed.gate_up.lists.homes = routed.down.lists.homes = offloaded->resident_homes();
    routed.down.home_offset = offloaded->down_offset;
  };
  if (queue_.is_sm90()) {
    prepare_resident();
    run_moe(op.shared, routed);
  } else {
    // Each GEMM is a launch, and the shared expert runs beside the others in a branch of the graph.
    const auto run_resident = [&] {
      prepare_resident();
      run_routed(routed, choices);
    };
    queue_.fork_and_join([&] { gated_mlp(op.shared); }, run_resident);
  }
  if (offloaded == nullptr) return;

  fetcher_.fetch(*offloaded, routed.gate_up.lists.loads);
  routed.gate_up.lists.homes = routed.down.lists.homes = offloaded->fetched_homes();
  if (!queue_.is_sm90()) return run_routed(routed, choices);
  run_moe({.rows = 0, .in = op.shared.in, .weights = op.shared.weights}, routed);
}

}  // namespace fresco::cuda
