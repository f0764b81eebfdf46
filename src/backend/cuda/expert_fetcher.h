// Fetches the offloaded experts that a pass lacks, while the card works on those that it has:
//
//   main stream    router | resident experts ....           | fetched experts | attention | router
//   host                  | reads the loads, and places
//   copy stream                | copies the missing experts | copies ahead ...............
//
// A card that holds fewer experts than a step touches fetches much the same ones at every step, and is bound by its
// link. So while the link would idle, it copies ahead a few of those that the next layer lacked last time.
//
// The host drives the copies. That takes no SM, and also works from memory that is not pinned.
#pragma once

#include "backend/cuda/launch/queue.h"
#include "backend/expert_placement.h"

namespace fresco {

/// One layer's routed experts. An expert is its tiled `gate_up` matrix, followed by its `down` matrix.
struct OffloadedExperts {
  int experts;
  int resident;
  std::size_t expert_bytes;
  std::size_t down_offset;
  cuda::HostMemory host;    ///< Every expert.
  Buffer<std::byte> slots;  ///< The resident ones.
  /// [2][expert], on the card: the addresses of the resident experts, and those of the ones that this pass has fetched.
  Buffer<std::byte> homes;
  ExpertPlacement placement{experts, resident};
  std::vector<int> unplaced;             ///< Those that the last pass fetched for itself alone, the busiest first.
  std::weak_ptr<OffloadedExperts> next;  ///< The offloaded layer that runs after this one.

  using Home = const std::byte*;

  [[nodiscard]] const Home* resident_homes() const { return reinterpret_cast<const Home*>(homes.get()); }
  [[nodiscard]] const Home* fetched_homes() const { return resident_homes() + experts; }
  [[nodiscard]] const std::byte* in_host(int expert) const { return host.get() + expert * expert_bytes; }
  /// Null for an expert without a slot.
  [[nodiscard]] std::byte* slot_of(int expert) const;
  /// Writes `homes` after the stream's earlier work. `fetched` has an entry for each expert.
  void publish_homes(std::span<const Home> fetched, cudaStream_t stream) const;
};

namespace cuda {

class ExpertFetcher {
 public:
  explicit ExpertFetcher(Queue& queue) : queue_(queue) {}

  /// Call it for each layer, in their order.
  void add_layer(const std::shared_ptr<OffloadedExperts>& layer);

  /// Records the point from which the router's loads are ready.
  void mark_routed();

  /// Records the fetching. What is recorded after it finds the experts at `fetched_homes`.
  void fetch(OffloadedExperts& layer, const int* loads);

  [[nodiscard]] std::size_t fetched_bytes() const { return fetched_bytes_; }

 private:
  void copy_missing(OffloadedExperts& layer, const int* loads, std::byte* spare);
  void copy_ahead(const OffloadedExperts& layer);
  [[nodiscard]] std::byte* ahead_slot(std::size_t index) const {
    return static_cast<std::byte*>(ahead_.get()) + index * ahead_stride_;
  }

  Queue& queue_;
  StreamHandle copies_ = make_stream();
  StreamHandle reads_ = make_stream();  // For the loads, which must not wait behind the copies.
  EventHandle routed_ = make_event();
  EventHandle copied_ = make_event();
  HostMemory loads_ = allocate_host(kMaxExperts * sizeof(int));
  std::size_t fetched_bytes_ = 0;
  std::weak_ptr<OffloadedExperts> last_layer_;

  DeviceMemory ahead_;
  std::size_t ahead_stride_ = 0;
  std::vector<const std::byte*> ahead_sources_;  // Where the experts in `ahead_` lie in host RAM.
};

}  // namespace cuda
}  // namespace fresco
