#include "runtime/runner.h"

#include <algorithm>
#include <mutex>

namespace fresco {

Tokens Step::argmax() const {
  Tokens tokens(rows.size());
  std::ranges::transform(rows, tokens.begin(), &CanvasRow::argmax);
  return tokens;
}

Runner::Runner(Backends backends, const Config& config, const TensorSource& tensors, const EngineOptions& options)
    : device_(backends.front()->traits()),
      plan_(plan_memory(
          config, measure_weights(config, quantised(tensors, device_, options.quantize), {0, options.tensor_parallel}),
          Machine::of(backends, options), options)),
      ranks_(std::move(backends), config, quantised(tensors, device_, options.quantize), plan_, options),
      pools_{PagePool(plan_.capacity.pages[kSlidingPool]), PagePool(plan_.capacity.pages[kGlobalPool])} {}

std::vector<std::optional<Step>> Runner::advance(std::span<Sequence* const> sequences, std::vector<KernelTime>* times) {
  const Batch batch = schedule_pass(sequences, plan_.capacity.prompt_rows);
  try {
    ranks_.for_each([&](Model& model, int rank) {
      std::vector<KernelTime> unused;  // ranks must record the same graphs
      model.forward(batch, rank == 0 || times == nullptr ? times : &unused);
    });
  } catch (...) {
    std::ranges::for_each(sequences, &Sequence::pass_failed);
    throw;
  }
  std::ranges::for_each(sequences, &Sequence::pass_ran);
  std::vector<std::optional<Step>> steps(sequences.size());
  int tokens = 0;
  for (const Segment& segment : batch.segments()) {
    if (segment.kind != SegmentKind::canvas && segment.kind != SegmentKind::token) continue;
    Step& step =
        steps[std::ranges::find(sequences, segment.slot, &Sequence::slot) - sequences.begin()].emplace(segment);
    if (segment.kind == SegmentKind::token) {
      step.logits = model().next_logits(tokens++);
    } else {
      const CanvasResult result = model().result(segment);
      step.status = result.status;
      step.rows = result.rows;
    }
  }
  return steps;
}

ExpertCounts Runner::expert_counts() {
  const Config& config = model().config();
  std::vector<int> loads(area(config.layers(), config.experts));
  std::mutex mutex;
  ranks_.for_each([&](Model& model, int /*rank*/) {
    const std::vector<int> own = model.expert_loads();
    const std::scoped_lock lock(mutex);
    std::ranges::transform(loads, own, loads.begin(), std::plus{});
  });
  return count_experts(config, loads);
}

}  // namespace fresco
