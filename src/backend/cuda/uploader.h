#pragma once

#include <array>
#include <optional>

#include "backend/backend.h"
#include "backend/cuda/launch/runtime.h"
#include "base/thread_pool.h"

namespace fresco::cuda {

/// Lays weights out and moves them through two pinned buffers: threads fill one while the other is being copied.
class Uploader {
 public:
  Uploader(std::optional<int> threads, cudaStream_t stream);

  /// Later matrices are cut from one allocation while it lasts, as the driver rounds each up to 2 MiB.
  void reserve(std::size_t bytes);

  /// As tiles.h says, or else row by row and then the rows' scales. The last copies may still run when it returns.
  Weight upload(const Matrix& matrix, const WeightRole& role, bool tiled);

 private:
  struct Stage {
    PinnedMemory memory;
    EventHandle copied;
  };

  Buffer<std::byte> allocate(std::size_t bytes);

  ThreadPool pool_;
  cudaStream_t stream_;
  std::array<Stage, 2> stages_;
  Buffer<std::byte> reserve_;
  std::size_t reserve_left_ = 0;
};

}  // namespace fresco::cuda
