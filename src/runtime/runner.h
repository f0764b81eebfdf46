#pragma once

#include <memory>
#include <optional>

#include "fresco/options.h"
#include "model/model.h"
#include "runtime/expert_counts.h"
#include "runtime/ranks.h"
#include "schedule/sequence.h"

namespace fresco {

/// The outcome of a denoising step or of an autoregressive step. It is valid until the next pass.
struct Step {
  Segment segment;
  CanvasStatus status;
  std::span<const CanvasRow> rows;
  std::span<const float> logits;  ///< The next token's logits, before the softcap. Only in autoregressive mode.

  /// For an adaptive canvas, this has the schedule that the head chose.
  [[nodiscard]] const Denoising& rule() const { return segment.denoising; }
  [[nodiscard]] Tokens argmax() const;
  [[nodiscard]] bool is_frozen(int row) const { return rule().freezes && rows[row].accepted; }
  /// The block as it would be if it ended now. That is the argmax, except where a row was frozen to another token.
  [[nodiscard]] Tokens tokens() const;
};

/// A loaded model with its KV page pools. The engine and the benchmark both run their forward passes through it.
class Runner {
 public:
  /// Checks the tensors and plans the memory before it loads any weights. The caller has read `adapters` from the
  /// folders that `options` name.
  Runner(Backends backends, const Config& config, const TensorSource& tensors, const EngineOptions& options,
         std::optional<RequestSize> only_request = {}, std::span<const AdapterTensors> adapters = {});

  /// The sliding pool has room for a sequence in each slot. The slots share the global pool, through a `PageBudget`.
  [[nodiscard]] PerPool<PagePool>& pools() { return pools_; }

  /// Runs one forward pass for these sequences, and returns the step of each that took one. If `times` is given, the
  /// pass is profiled. If it throws, no sequence has advanced.
  std::vector<std::optional<Step>> advance(std::span<Sequence* const> sequences,
                                           std::vector<KernelTime>* times = nullptr);

  /// Returns how the last pass used the experts, over all ranks.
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
