#pragma once

#include <array>
#include <optional>

#include "backend/backend.h"
#include "backend/cuda/launch/runtime.h"
#include "base/thread_pool.h"

namespace fresco::cuda {

/// Lays weights out for the kernels, and moves them to the card through two staging buffers. Host threads fill
/// one buffer while the other is being copied.
class Uploader {
 public:
  Uploader(std::optional<int> threads, cudaStream_t stream);

  /// Makes one allocation, from which later matrices are cut while it lasts. The driver would round each up to 2 MiB.
  void reserve(std::size_t bytes);

  /// `layout` is the view to give it. If that is tiled, launch/weight_tiles.h describes it.
  /// The last copies may still be running when this returns.
  Weight upload(const Matrix& matrix, const WeightRole& role, WeightView layout);

  /// A layer's matrix of experts, and how it must lie.
  struct ExpertMatrix {
    const Matrix& matrix;
    WeightRole role;
    WeightView layout;
  };

  /// See `Backend::upload_offloaded`.
  std::shared_ptr<OffloadedExperts> upload_offloaded(const ExpertMatrix& gate_up, const ExpertMatrix& down,
                                                     int resident);

 private:
  struct StagingBuffer {
    HostMemory memory;
    EventHandle copied;
  };

  Buffer<std::byte> allocate(std::size_t bytes);
  /// Writes each expert's part as a matrix of its own, `stride` bytes after the one before.
  void write_apart(const ExpertMatrix& experts, std::byte* to, std::size_t stride);

  ThreadPool pool_;
  cudaStream_t stream_;
  std::array<StagingBuffer, 2> staging_;
  Buffer<std::byte> reserve_;
  std::size_t reserve_left_ = 0;
};

}  // namespace fresco::cuda
