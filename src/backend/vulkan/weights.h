#pragma once

#include "backend/expert_placement.h"
#include "backend/vulkan/queue.h"
#include "base/thread_pool.h"

namespace fresco::vulkan {

/// Puts matrices where shaders can read them. Each has an allocation of its own, so only the embedding table comes near
/// a device's largest. It goes through the queue's small staging buffer, so that no second copy is ever held.
Weight upload(Queue& queue, ThreadPool& pool, const Matrix& matrix, const WeightRole& role);

/// One layer's routed experts, of which the device has room for only some. All lie in host RAM, and a GEMM reads those
/// without a slot from there. Between passes, the ones that the last pass touched displace ones that it did not.
///
/// So the host never steps into a pass, at the price that an expert which takes a slot crosses the link twice.
class OffloadedLayer {
 public:
  OffloadedLayer(Queue& queue, ThreadPool& pool, const std::array<Matrix, 2>& matrices, int experts, int resident);

  /// The view of `gate_up` or of `down`. Its `data` is a table with the address of each expert.
  [[nodiscard]] WeightView view(int matrix) const { return parts_[matrix].view; }
  /// Where a pass must leave a copy of its loads.
  [[nodiscard]] int* loads() const { return reinterpret_cast<int*>(loads_.address.get()); }

  /// Returns how many bytes crossed the link for the last pass, which must have finished.
  std::size_t place_for_next_pass();

 private:
  struct Part {
    WeightView view;
    std::size_t expert_bytes = 0;
    HostBuffer host;
    Buffer<std::byte> slots;
    Buffer<std::byte> homes;
  };

  /// Returns how many bytes that takes.
  std::size_t copy_to_slot(int expert);
  void publish_homes();

  Queue& queue_;
  int experts_;
  ExpertPlacement placement_;
  std::array<Part, 2> parts_;
  HostBuffer loads_;
};

}  // namespace fresco::vulkan
