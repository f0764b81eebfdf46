#pragma once

#include <vector>

#include "backend/cpu/kernels.h"

namespace fresco::cpu {

/// What a `Lora` adds to one GEMM. Making it multiplies the input by each row's `a`, into the workspace's `shrunk`. So
/// only the last one that was made can be used.
class Deltas {
 public:
  /// It adds nothing.
  Deltas() = default;
  Deltas(Workspace& workspace, const Lora& lora, const Panels& in, int rows, int inputs);

  /// Adds the deltas of `outputs` outputs, from `first_output` on, to the first channels of `out`. It takes at most one
  /// tile of them, and runs on the calling thread.
  void add_to(const Panels& out, int first_output, int outputs) const;

  /// Neighbouring rows that take the same delta.
  struct Run {
    int first_row;
    int end_row;
    const LoraFactors* factors;
  };

 private:
  Lora lora_;
  std::vector<Run> runs_;
  Panels shrunk_{};  // A row's channels are [part][its delta's rank].
};

}  // namespace fresco::cpu
