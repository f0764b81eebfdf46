#pragma once

#include <memory>
#include <optional>

#include "fresco/options.h"
#include "model/model.h"
#include "runtime/expert_counts.h"
#include "runtime/ranks.h"
#include "schedule/sequence.h"

namespace fresco {

/// The outcome of a canvas's step, or of a token's. It is valid until the next pass.
struct Step {
  Segment segment;
  CanvasStatus status;
  std::span<const CanvasRow> rows;
  std::span<const float> logits;  ///< Of the next token, before the softcap.

  [[nodiscard]] const Denoising& rule() const { return segment.denoising; }
  [[nodiscard]] Tokens argmax() const;
};

/// A model on a device, with its page pools. Both requests and the benchmark take their passes here.
class Runner {
 public:
  /// Checks the tensors and the memory first, and only then loads.
  Runner(Backends backends, const Config& config, const TensorSource& tensors, const EngineOptions& options);

  /// They have room for one sequence in each of the plan's slots.
  [[nodiscard]] PerPool<PagePool>& pools() { return pools_; }

  /// Runs one pass for these sequences, and gives the step of each that took one. With `times`, it is profiled. If it
  /// throws, none of them has advanced.
  std::vector<std::optional<Step>> advance(std::span<Sequence* const> sequences,
                                           std::vector<KernelTime>* times = nullptr);

  /// Of the last pass, over all ranks.
  [[nodiscard]] ExpertCounts expert_counts();

  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }
  [[nodiscard]] const Backend& backend() const { return ranks_.backend(); }
  [[nodiscard]] Model& model() { return ranks_.model(); }
  [[nodiscard]] Ranks& ranks() { return ranks_; }

 private:
  std::vector<std::optional<Step>> steps_of(const Batch& batch, std::span<Sequence* const> sequences);

  DeviceTraits device_;
  MemoryPlan plan_;
  Ranks ranks_;
  PerPool<PagePool> pools_;
};

}  // namespace fresco
