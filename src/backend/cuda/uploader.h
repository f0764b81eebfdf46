#pragma once

#include <array>
#include <optional>

#include "backend/cuda/runtime.h"
#include "base/thread_pool.h"
#include "quant/matrix.h"

namespace fresco::cuda {

/// Moves weights to the card through two pinned buffers: threads fill one while the other is being copied.
class Uploader {
 public:
  explicit Uploader(std::optional<int> threads);

  /// The last copies may still be running on `stream` when it returns.
  void upload(const Matrix& matrix, Bf16* to, cudaStream_t stream);

 private:
  struct Stage {
    PinnedMemory memory;
    EventHandle copied;
  };

  ThreadPool pool_;
  std::array<Stage, 2> stages_;
};

}  // namespace fresco::cuda
