// What a benchmark's step is made of: its routing, and the bytes that it cannot avoid reading.
#pragma once

#include <span>
#include <vector>

#include "backend/operations.h"
#include "model/weights.h"
#include "runtime/expert_counts.h"

namespace fresco {

/// How unevenly a pinned routing loads the experts that it touches. The figures are for the real model's sizes.
enum class LoadSpread : std::uint8_t {
  standard,  ///< Of 84 experts, the busiest has 5.7 times the mean load.
  skewed,    ///< As others have counted on the trained model: 60% of 72 have under 16 rows, and the busiest has 190.
};

/// How many experts a layer touches with a full canvas. The standard figure is from the model's technical report.
constexpr int usual_experts_touched(LoadSpread spread) { return spread == LoadSpread::standard ? 84 : 72; }

/// Throws an `Error` if no routing of this many rows touches this many experts.
void check_experts_touched(const Config& config, int canvas_rows, int touched);

/// Routing for `Model::pin_routing`, in three parts:
///
/// - The first `canvas_rows` rows touch exactly `touched` experts. Where the sizes allow it, the busiest expert has at
///   least four times the mean load.
/// - The next `canvas_rows` rows are those of a block that is being committed. They touch as many experts, chosen anew.
/// - Any further rows occur only in prefill, and touch all experts.
std::vector<Choice> uneven_routing(const Config& config, int rows, int canvas_rows, int touched,
                                   LoadSpread spread = LoadSpread::standard);

/// Gives the rows of `count` touched experts to as many untouched ones. Both are drawn at random, by `seed`.
void change_experts(std::span<Choice> choices, int experts, int count, std::uint64_t seed);

/// The least that a step must read: each weight that it uses, and each KV entry that it attends to. The embedding table
/// counts twice, because self-conditioning reads it again after the head has finished.
std::size_t step_bytes(const Config& config, const Footprint& weights, double touched_experts, int prompt_tokens,
                       int requests);

}  // namespace fresco
