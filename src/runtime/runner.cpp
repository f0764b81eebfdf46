#include "runtime/runner.h"

#include <algorithm>

#include "backend/rules.h"

namespace fresco {

Tokens Step::argmax() const {
  Tokens tokens(rows.size());
  std::ranges::transform(rows, tokens.begin(), &CanvasRow::argmax);
  return tokens;
}

Tokens Step::tokens() const {
  Tokens block = argmax();
  for (int row = 0; row < std::ssize(block); ++row) {
    if (is_frozen(row)) block[row] = rows[row].next;
  }
  return block;
}

Runner::Runner(Backends backends, const Config& config, const TensorSource& tensors, const EngineOptions& options,
               std::optional<RequestSize> only_request, std::span<const AdapterTensors> adapters)
    : device_(backends.front()->traits()),
      plan_(plan_memory(config,
                        measure_weights(config, quantised(tensors, device_, options.quantize),
                                        {0, options.tensor_parallel}, adapters),
                        Machine::of(backends, options), options, only_request)),
      ranks_(std::move(backends), config, quantised(tensors, device_, options.quantize), adapters, plan_, options),
      pools_{PagePool(plan_.capacity.pages[kSlidingPool]), PagePool(plan_.capacity.pages[kGlobalPool])} {}

std::vector<std::optional<Step>> Runner::advance(std::span<Sequence* const> sequences, std::vector<KernelTime>* times) {
  std::vector<std::optional<Step>> steps;
  try {
    const Batch batch = schedule_pass(sequences, plan_.capacity.prompt_rows, plan_.prefill_chunk);
    ranks_.for_each([&](Model& model, int rank) {
      // Every rank must be profiled if one is, or the ranks would capture different CUDA graphs.
      std::vector<KernelTime> unused;
      model.forward(batch, rank == 0 || times == nullptr ? times : &unused);
    });
    steps = steps_of(batch, sequences);
    std::ranges::for_each(sequences, &Sequence::publish_pages);
  } catch (...) {
    std::ranges::for_each(sequences, &Sequence::pass_failed);
    throw;
  }
  std::ranges::for_each(sequences, &Sequence::pass_ran);
  return steps;
}

std::vector<std::optional<Step>> Runner::steps_of(const Batch& batch, std::span<Sequence* const> sequences) {
  std::vector<std::optional<Step>> steps(sequences.size());
  int tokens = 0;
  for (const Segment& segment : batch.segments()) {
    if (segment.kind != SegmentKind::canvas && segment.kind != SegmentKind::token) continue;
    const auto owner = std::ranges::find(sequences, segment.slot, &Sequence::slot);
    Step& step = steps[owner - sequences.begin()].emplace(segment);
    if (segment.kind == SegmentKind::token) {
      step.logits = model().next_logits(tokens++);
    } else {
      const CanvasResult result = model().result(segment);
      step.status = result.status;
      step.rows = result.rows;
      if (is_adaptive(step.rule())) step.segment.denoising.schedule = step.status.schedule;
    }
  }
  return steps;
}

ExpertCounts Runner::expert_counts() { return count_experts(model().config(), model().expert_loads()); }

}  // namespace fresco
