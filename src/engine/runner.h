#pragma once

#include <memory>
#include <optional>

#include "engine/memory_plan.h"
#include "fresco/engine.h"
#include "model/model.h"
#include "schedule/sequence.h"

namespace fresco {

/// One denoising step's outcome. It is valid until the next pass.
struct Step {
  Segment canvas;
  CanvasStatus status;
  std::span<const CanvasRow> rows;

  [[nodiscard]] const Denoising& rule() const { return canvas.denoising; }
  [[nodiscard]] Tokens argmax() const;
};

/// A model on a device, with its page pools. Both requests and the benchmark take their passes here.
class Runner {
 public:
  /// Checks the tensors and the memory first, and only then loads.
  Runner(std::unique_ptr<Backend> backend, const Config& config, const TensorSource& tensors,
         const EngineOptions& options);

  /// They have room for one sequence in each of the plan's slots.
  [[nodiscard]] PerPool<PagePool>& pools() { return pools_; }

  /// Runs one pass for these sequences, and gives the step of each that took one. With `times`, it is profiled. If it
  /// throws, they are where they were.
  std::vector<std::optional<Step>> advance(std::span<Sequence* const> sequences,
                                           std::vector<KernelTime>* times = nullptr);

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
