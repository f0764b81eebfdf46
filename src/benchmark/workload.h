// What a benchmark's step is made of: its routing, and the bytes that it cannot avoid reading.
#pragma once

#include <span>
#include <vector>

#include "backend/operations.h"
#include "model/weights.h"
#include "runtime/expert_counts.h"

namespace fresco {

/// Throws an `Error` if no routing of this many rows touches this many experts.
void check_experts_touched(const Config& config, int canvas_rows, int touched);

/// Routing for `Model::pin_routing`. The first `canvas_rows` touch exactly `touched` experts, unevenly: the busiest has
/// at least four times the mean load, where the sizes allow it. As many again, a block that is being committed, touch
/// as many experts, picked anew. Later rows, which only a prompt has, use all.
std::vector<Choice> uneven_routing(const Config& config, int rows, int canvas_rows, int touched);

/// What `experts` in each layer take of all experts' bytes.
std::size_t share_of(std::size_t expert_bytes, double experts, const Config& config);

/// The bytes of a step that reads each weight it uses and each visible cache entry once, but the embedding twice: for
/// the head, and then for self-conditioning, which needs the head's result.
std::size_t step_bytes(const Config& config, const Footprint& weights, double touched_experts, int prompt_tokens,
                       int requests);

}  // namespace fresco
