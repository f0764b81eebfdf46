#include "engine/runner.h"

#include <algorithm>

#include "base/error.h"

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

Sequence Runner::start(Prompt prompt, const SequencePlan& plan) { return {std::move(prompt), plan, 0, pools_}; }

std::optional<Step> Runner::advance(Sequence& sequence, std::vector<KernelTime>* times) {
  Batch batch;
  sequence.schedule(batch, plan_.capacity.prompt_rows);
  model_.forward(batch, times);
  const Segment& segment = batch.segments().back();
  if (segment.kind != SegmentKind::canvas) return {};

  const CanvasResult result = model_.result(segment);
  if (result.status.failed) {
    fail(ErrorKind::generation,
         "the model's logits hold NaN or infinity; its weights may be damaged, so download them again");
  }
  Step step{segment.denoising, result.status.settled || sequence.out_of_steps(), result.rows};
  if (step.ends_block && step.rule.ranked_tokens > 0) step.ranked = model_.ranked_tokens(segment);
  return step;
}

}  // namespace fresco
