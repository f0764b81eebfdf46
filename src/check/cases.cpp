// Batches here have a multiple of 64 canvas rows and of other rows, so that no backend pads them.
#include "check/cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace fresco::check {
namespace {

using enum SegmentKind;
using Use = WeightRole::Use;

constexpr int kHidden = 384;
constexpr int kVocabulary = 16384 + 64;
constexpr float kEpsilon = 1e-6F;

// The bounds. A wrong result differs by about a quarter of the largest.
constexpr double kInFloat32 = 1e-3;
constexpr double kInBf16 = 0.015;
constexpr double kInInt8 = 0.04;  ///< Either backend may round a GEMM's input to int8,
constexpr double kInFp8 = 0.08;   ///< and a card an MLP's intermediate values to FP8.

Floats joined(Floats first, const Floats& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Floats embed(Trial& trial) {
  const BatchView batch = trial.put_batch(
      {{.kind = canvas, .length = 64, .denoising = {.step = 1}}, {.length = 50}, {.kind = image, .length = 14}},
      kVocabulary);
  const Embed op{.batch = batch,
                 .slots = trial.put_slots(1, 64),
                 .table = trial.put_weight(kVocabulary, kHidden),
                 .scale = 20,
                 .soft_state = trial.put(trial.random(area(64, kHidden))),
                 .soft_tokens = trial.put(trial.random(area(14, kHidden))),
                 .out = trial.room_for<float>(area(128, kHidden)),
                 .soft_out = trial.room_for<float>(area(64, kHidden))};
  trial.run(&Backend::embed, op);
  return joined(trial.get(op.out, area(128, kHidden)), trial.get(op.soft_out, area(64, kHidden)));
}

Floats add_rms_norm(Trial& trial) {
  constexpr int kRows = 64;
  constexpr int kWidth = 2816;
  constexpr std::size_t kSize = area(kRows, kWidth);
  const auto norm_weight = [&] { return trial.put(trial.random(kWidth)); };
  std::vector<Choice> choices;
  for (const float weight : trial.random(area(kRows, 2))) choices.push_back({0, weight});
  const AddRmsNorm op{.rows = kRows,
                      .width = kWidth,
                      .epsilon = kEpsilon,
                      .residual = trial.put(trial.random(kSize)),
                      .branch = {trial.put_bf16(trial.random(kSize, 1e5F)), norm_weight()},
                      .mixture = {trial.put_bf16(trial.random(2 * kSize)), trial.put(choices), 2, norm_weight()},
                      .update_norm = norm_weight(),
                      .canvas_rows = kRows / 2,
                      .canvas_scale = 0.5F,
                      .outputs = {{{norm_weight(), {trial.room_for<Bf16>(kSize)}}}}};
  trial.run(&Backend::add_rms_norm, op);
  return joined(trial.get(op.residual, kSize), trial.get_bf16(op.outputs[0].to.values, kSize));
}

/// Each number of rows makes a backend choose other tiles.
Floats project(Trial& trial, Encoding encoding, int outputs, std::initializer_list<int> row_counts) {
  const WeightView weight = trial.put_weight(outputs, kHidden, encoding, {Use::projection});
  Floats results;
  for (const int rows : row_counts) {
    auto* out = trial.room_for<Bf16>(area(rows, outputs));
    trial.run(&Backend::linear, {"check", rows, trial.put_input(rows, weight), weight, out});
    results = joined(results, trial.get_bf16(out, area(rows, outputs)));
  }
  return results;
}

/// Gemma's activations are beyond half precision.
Floats project_huge_inputs(Trial& trial) {
  constexpr int kRows = 3;
  constexpr int kOutputs = 200;
  const Linear op{.name = "check",
                  .rows = kRows,
                  .in = {trial.put_bf16(trial.random(area(kRows, kHidden), 1e7F))},
                  .weight = trial.put_weight(kOutputs, kHidden),
                  .float_out = trial.room_for<float>(area(kRows, kOutputs))};
  trial.run(&Backend::linear, op);
  return trial.get(op.float_out, area(kRows, kOutputs));
}

Lora put_lora(Trial& trial, const BatchView& batch, const WeightView& weight, int parts) {
  constexpr int kRank = kLoraRankGranule;
  const auto factors = [&] {
    return LoraFactors{trial.put_bf16(trial.random(area(parts * kRank, weight.columns), 0.05F)),
                       trial.put_bf16(trial.random(area(weight.rows, kRank), 0.2F)), kRank};
  };
  return {batch.rows, trial.put(std::vector{factors(), factors()}), kRank, parts, {weight.rows / parts, weight.rows}};
}

Floats gated_mlp(Trial& trial, bool has_lora) {
  constexpr int kRows = 128;
  const MlpView weights = trial.put_mlp(kHidden, 320, kBf16);
  GatedMlp op{kRows, trial.put_input(kRows, weights.gate_up), weights, trial.room_for<Bf16>(area(kRows, kHidden))};
  if (has_lora) {
    const BatchView batch =
        trial.put_batch({{.kind = canvas, .adapter = 0, .length = 64}, {.adapter = 0, .length = 37}, {.length = 27}});
    op.gate_up_lora = put_lora(trial, batch, weights.gate_up, 2);
    op.down_lora = put_lora(trial, batch, weights.down, 1);
  }
  trial.run(&Backend::gated_mlp, op);
  return trial.get_bf16(op.out, area(kRows, kHidden));
}

Floats attend(Trial& trial, int kv_heads, int head_size, int window) {
  constexpr int kHeads = 4;
  constexpr int kRows = 128;
  Attention op{.batch = trial.put_batch({{.kind = canvas, .position = 700, .length = 64},
                                         {.kind = token, .position = 1100, .length = 1},
                                         {.position = 150, .length = 40},
                                         {.kind = image, .position = 9, .length = 23}}),
               .heads = kHeads,
               .kv_heads = kv_heads,
               .head_size = head_size,
               .has_values = window > 0,
               .query_norm = trial.put(trial.random(head_size, 0.4F)),
               .key_norm = trial.put(trial.random(head_size, 0.4F)),
               .frequencies = trial.put(trial.random(head_size / 2, 0.5F)),
               .epsilon = kEpsilon,
               .window = window,
               .out = {trial.room_for<Bf16>(area(kRows * kHeads, head_size))}};
  const std::size_t cached = area(trial.pages() * kPageTokens * kv_heads, head_size);
  op.qkv = trial.put_bf16(trial.random(area(kRows, op.qkv_width()), 3));
  op.keys = trial.put_bf16(trial.random(cached, 0.4F));
  op.values = trial.put_bf16(trial.random(cached));
  trial.run(&Backend::attention, op);
  return trial.get_bf16(op.out.values, area(kRows * kHeads, head_size));
}

constexpr int kRoutedRows = 192;
constexpr int kExperts = 12;
constexpr int kTopK = 3;

/// The residual holds 1 and -1, so that no rounding in the norm can change a choice.
Routing route(Trial& trial) {
  Floats signs = trial.random(area(kRoutedRows, kHidden));
  for (float& sign : signs) sign = std::copysign(1.0F, sign);
  const float* norm_weight = trial.put(trial.random(kHidden));
  const auto output = [&] { return AddRmsNorm::Output{norm_weight, {trial.room_for<Bf16>(signs.size())}}; };
  const Route op{.batch = trial.put_batch({{.length = kRoutedRows}}),
                 .norm = {.rows = kRoutedRows,
                          .width = kHidden,
                          .epsilon = kEpsilon,
                          .residual = trial.put(signs),
                          .outputs = {output(), output(), output()}},
                 .router = trial.put_weight(kExperts, kHidden),
                 .score_scale = 1,
                 .expert_scales = trial.put(trial.random(kExperts)),
                 .routing = {.top_k = kTopK,
                             .choices = trial.room_for<Choice>(area(kRoutedRows, kTopK)),
                             .loads = trial.room_for<int>(kExperts),
                             .listed_rows = trial.room_for<int>(area(kExperts, kRoutedRows)),
                             .listed_choices = trial.room_for<int>(area(kExperts, kRoutedRows))}};
  trial.run(&Backend::route, op);
  return op.routing;
}

Floats choose_experts(Trial& trial) {
  Floats results;
  for (const Choice& choice : trial.get(route(trial).choices, area(kRoutedRows, kTopK))) {
    results.insert(results.end(), {static_cast<float>(choice.expert) / kExperts, choice.weight});
  }
  return results;
}

Floats run_experts(Trial& trial, Encoding encoding, std::optional<int> resident) {
  const MlpView routed = trial.put_mlp(kHidden, 192, encoding, kExperts, resident);
  const MlpView dense = trial.put_mlp(kHidden, 64, kBf16);
  const std::size_t size = area(kRoutedRows, kHidden);
  const Experts op{
      .in = trial.put_input(kRoutedRows, routed.gate_up),
      .routing = route(trial),
      .experts = kExperts,
      .weights = routed,
      .out = trial.room_for<Bf16>(kTopK * size),
      .shared = {kRoutedRows, trial.put_input(kRoutedRows, dense.gate_up), dense, trial.room_for<Bf16>(size)}};
  trial.run(&Backend::experts, op);
  return joined(trial.get_bf16(op.out, kTopK * size), trial.get_bf16(op.shared.out, size));
}

constexpr int kCanvasRows = 256;
constexpr int kRanked = 3;

Head run_head(Trial& trial, const Denoising& rule) {
  const Head op{.batch = trial.put_batch({{.kind = canvas, .length = kCanvasRows, .denoising = rule}}),
                .slots = trial.put_slots(1, kCanvasRows),
                .in = trial.put_bf16(trial.random(area(kCanvasRows, kHidden), 3)),
                .table = trial.put_weight(kVocabulary, kHidden),
                .softcap = 30,
                .soft_scale = 20,
                .soft_state = trial.room_for<float>(area(kCanvasRows, kHidden)),
                .ranked = trial.room_for<RankedToken>(area(kCanvasRows, kMaxAlternatives))};
  trial.run(&Backend::head, op);
  return op;
}

Floats softmax_statistics(Trial& trial, Sampler sampler) {
  const Head op = run_head(trial, {.schedule = 0.8F, .ranked_tokens = kRanked, .sampler = sampler});
  Floats results;
  for (const CanvasRow& row : trial.get(op.slots.rows(0), kCanvasRows)) {
    results.insert(results.end(), {row.top_logit, row.entropy, row.confidence, row.untempered_entropy});
  }
  for (const RankedToken& ranked : trial.get(op.ranked, area(kCanvasRows, kMaxAlternatives)))
    results.push_back(ranked.logit);
  return results;
}

Floats self_conditioning(Trial& trial) {
  return trial.get(run_head(trial, {.schedule = 0.8F}).soft_state, area(kCanvasRows, kHidden));
}

Floats draw_tokens(Trial& trial) {
  Floats tokens;
  for (const CanvasRow& row : trial.get(run_head(trial, {.seed = 5, .schedule = 0.8F}).slots.rows(0), kCanvasRows)) {
    tokens.insert(tokens.end(), {static_cast<float>(row.argmax), static_cast<float>(row.sample)});
  }
  return tokens;
}

Floats accept(Trial& trial) {
  constexpr int kRows = 256;
  std::vector<std::byte> bytes(CanvasSlots{.length = kRows}.slot_bytes());
  CanvasRow* row = CanvasSlots{bytes.data(), kRows}.rows(0);
  for (const float value : trial.random(kRows, 0.01F)) *row++ = {.sample = kVocabulary, .entropy = std::abs(value)};
  const Segment segment{.kind = canvas, .length = kRows, .denoising = {.seed = 5, .draw = 3, .entropy_bound = 0.5F}};
  const Accept op{trial.put_batch({segment}), {trial.put(bytes), kRows}, kVocabulary};
  trial.run(&Backend::accept, op);
  Floats tokens;
  for (const CanvasRow& each : trial.get(op.slots.rows(0), kRows)) tokens.push_back(static_cast<float>(each.next));
  return tokens;
}

constexpr PatchGrid kGrid{.columns = 12, .rows = 15};
constexpr int kPatchRows = 256;

Floats cut_patches(Trial& trial) {
  std::vector<std::uint8_t> pixels(area(kGrid.patches(), kPatchValues));
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<std::uint8_t>(scramble(i));
  const CutPatches op{kPatchRows,
                      trial.put(std::vector{kGrid}),
                      trial.put(pixels),
                      trial.put_weight(32, 16),
                      trial.room_for<Bf16>(area(kPatchRows, kPatchValues)),
                      trial.room_for<float>(area(kPatchRows, 16))};
  trial.run(&Backend::cut_patches, op);
  return joined(trial.get_bf16(op.patches, pixels.size()), trial.get(op.positions, area(kGrid.patches(), 16)));
}

Floats attend_to_patches(Trial& trial) {
  constexpr int kHeads = 3;
  constexpr int kWidth = kHeads * kPatchHeadSize;
  const PatchAttention op{.rows = kPatchRows,
                          .grid = trial.put(std::vector{kGrid}),
                          .heads = kHeads,
                          .qkv = trial.put(trial.random(area(kPatchRows, 3 * kWidth), 3)),
                          .query_norm = trial.put(trial.random(kPatchHeadSize, 0.6F)),
                          .key_norm = trial.put(trial.random(kPatchHeadSize, 0.6F)),
                          .frequencies = trial.put(trial.random(PatchTurn::kPairs)),
                          .epsilon = kEpsilon,
                          .out = trial.room_for<Bf16>(area(kPatchRows, kWidth))};
  trial.run(&Backend::patch_attention, op);
  return trial.get_bf16(op.out, area(kGrid.patches(), kWidth));
}

Floats pool_patches(Trial& trial) {
  constexpr int kSide = 3;
  constexpr int kTokens = kGrid.columns * kGrid.rows / (kSide * kSide);
  const PoolPatches op{.tokens = kTokens,
                       .grid = trial.put(std::vector{kGrid}),
                       .side = kSide,
                       .width = kHidden,
                       .in = trial.put(trial.random(area(kGrid.patches(), kHidden))),
                       .scale = 3,
                       .bias = trial.put(trial.random(kHidden)),
                       .norm_weight = trial.put(trial.random(kHidden)),
                       .out = trial.room_for<float>(area(kTokens, kHidden))};
  trial.run(&Backend::pool_patches, op);
  return trial.get(op.out, area(kTokens, kHidden));
}

struct NamedEncoding {
  const char* name;
  Encoding encoding;
};
constexpr auto kEncodings = std::to_array<NamedEncoding>({{"bf16", kBf16},
                                                          {"fp8", kFp8},
                                                          {"int8", affine(8)},
                                                          {"int6", affine(6)},
                                                          {"int5", affine(5, 32)},
                                                          {"int4", affine(4)},
                                                          {"int3", affine(3, 16)},
                                                          {"Q6_K", centred(6)},
                                                          {"Q3_K", centred(3)},
                                                          {"nvfp4", kNvfp4},
                                                          {"mxfp4", kMxfp4},
                                                          {"IQ4", kIq4}});

}  // namespace

std::vector<Case> all_cases() {
  std::vector<Case> cases{{"embedding", embed, kInFloat32}, {"residual and RMSNorm", add_rms_norm, kInBf16}};
  for (const auto& [name, encoding] : kEncodings) {
    const auto run = [encoding](Trial& trial) { return project(trial, encoding, 384, {192}); };
    cases.push_back({fmt::format("projection, {}", name), run, encoding.group > 0 ? kInInt8 : kInBf16});
  }
  cases.insert(
      cases.end(),
      {
          {"projection, all tiles", [](Trial& trial) { return project(trial, affine(8), 8192, {2, 256, 512}); },
           kInInt8},
          {"projection, huge inputs", project_huge_inputs, kInFloat32},
          {"MLP", [](Trial& trial) { return gated_mlp(trial, false); }, kInBf16},
          {"MLP with LoRA", [](Trial& trial) { return gated_mlp(trial, true); }, kInBf16},
          {"sliding attention", [](Trial& trial) { return attend(trial, 2, 256, 300); }, kInBf16},
          {"global attention", [](Trial& trial) { return attend(trial, 1, 512, 0); }, kInBf16},
          {"router", choose_experts, kInFloat32},
          {"experts, fp8", [](Trial& trial) { return run_experts(trial, kFp8, {}); }, kInFp8},
          {"experts, int4", [](Trial& trial) { return run_experts(trial, affine(4), {}); }, kInInt8},
          {"experts in host RAM", [](Trial& trial) { return run_experts(trial, affine(4), kExperts / 2); }, kInInt8},
          {"softmax", [](Trial& trial) { return softmax_statistics(trial, Sampler::entropy_bound); }, kInFloat32},
          {"softmax, ORL", [](Trial& trial) { return softmax_statistics(trial, Sampler::orl); }, kInFloat32},
          {"self-conditioning", self_conditioning, kInBf16},
          // A draw that falls between two tokens may go either way.
          {"drawn tokens", draw_tokens, 0.04, true},
          {"acceptance and noise", accept, 0, true},
          {"image patches", cut_patches, kInBf16},
          {"image attention", attend_to_patches, kInBf16},
          {"image pooling", pool_patches, kInFloat32},
      });
  return cases;
}

}  // namespace fresco::check
