#pragma once

#include <memory>
#include <optional>

#include "engine/memory_plan.h"
#include "fresco/engine.h"
#include "model/model.h"
#include "schedule/sequence.h"

namespace fresco {

/// One denoising step's outcome.
struct Step {
  Denoising rule;
  bool ends_block;
  std::span<const CanvasRow> rows;  ///< Valid until the next pass.
  std::vector<RankedToken> ranked;  ///< [row][kMaxAlternatives], if they were asked for and the block ends.

  [[nodiscard]] Tokens argmax() const;
};

/// A model on a device, with its page pools. Both requests and the benchmark take their passes here.
class Runner {
 public:
  /// Checks the tensors and the memory first, and only then loads.
  Runner(std::unique_ptr<Backend> backend, const Config& config, const TensorSource& tensors,
         const EngineOptions& options);

  /// One sequence may exist at a time.
  [[nodiscard]] Sequence start(Prompt prompt, const SequencePlan& plan);

  /// Runs the sequence's next pass. A pass that only fills the cache gives nothing. With `times`, it is profiled.
  std::optional<Step> advance(Sequence& sequence, std::vector<KernelTime>* times = nullptr);

  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }
  [[nodiscard]] const Backend& backend() const { return *backend_; }
  [[nodiscard]] Model& model() { return model_; }

 private:
  std::unique_ptr<Backend> backend_;
  MemoryPlan plan_;
  Model model_;
  PerPool<PagePool> pools_;
};

}  // namespace fresco
