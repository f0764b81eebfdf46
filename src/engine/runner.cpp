#include "engine/runner.h"

#include <algorithm>

namespace fresco {

Tokens Step::argmax() const {
  Tokens tokens(rows.size());
  std::ranges::transform(rows, tokens.begin(), &CanvasRow::argmax);
  return tokens;
}

Runner::Runner(std::unique_ptr<Backend> backend, const Config& config, const TensorSource& tensors,
               const EngineOptions& options)
    : backend_(std::move(backend)),
      plan_(plan_memory(config, measure_weights(config, quantised(tensors, backend_->traits(), options.quantize)),
                        Machine::of(*backend_, options), options)),
      model_(*backend_, config,
             load_weights(*backend_, config, quantised(tensors, backend_->traits(), options.quantize),
                          plan_.offloaded_layers, options.on_load),
             plan_.capacity),
      pools_{PagePool(plan_.capacity.pages[kSlidingPool]), PagePool(plan_.capacity.pages[kGlobalPool])} {}

std::vector<std::optional<Step>> Runner::advance(std::span<Sequence* const> sequences, std::vector<KernelTime>* times) {
  const Batch batch = schedule_pass(sequences, plan_.capacity.prompt_rows);
  try {
    model_.forward(batch, times);
  } catch (...) {
    std::ranges::for_each(sequences, &Sequence::pass_failed);
    throw;
  }
  std::ranges::for_each(sequences, &Sequence::pass_ran);
  std::vector<std::optional<Step>> steps(sequences.size());
  for (const Segment& segment : batch.segments()) {
    if (segment.kind != SegmentKind::canvas) continue;
    const auto [status, rows] = model_.result(segment);
    steps[std::ranges::find(sequences, segment.slot, &Sequence::slot) - sequences.begin()] = {segment, status, rows};
  }
  return steps;
}

}  // namespace fresco
