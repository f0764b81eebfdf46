#include "backend/cuda/expert_fetcher.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "backend/cuda/memory_costs.h"

namespace fresco {

using cuda::check;

constexpr const char* kAction = "fetching experts";

std::byte* OffloadedExperts::slot_of(int expert) const {
  const int slot = placement.slot_of(expert);
  return slot == ExpertPlacement::kNoSlot ? nullptr : slots.get() + slot * expert_bytes;
}

void OffloadedExperts::publish_homes(std::span<const Home> fetched, cudaStream_t stream) const {
  std::vector<Home> both(experts);
  for (int expert = 0; expert < experts; ++expert) both[expert] = slot_of(expert);
  both.insert(both.end(), fetched.begin(), fetched.end());
  const std::span bytes = std::as_bytes(std::span(both));
  check(cudaMemcpyAsync(homes.get(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream), kAction);
}

namespace cuda {

void ExpertFetcher::add_layer(const std::shared_ptr<OffloadedExperts>& layer) {
  if (const auto last = last_layer_.lock()) last->next = layer;
  last_layer_ = layer;
  ahead_sources_.clear();
  if (layer->expert_bytes <= ahead_stride_) return;
  ahead_.reset();
  ahead_ = allocate_device(kExpertsCopiedAhead * layer->expert_bytes);
  ahead_stride_ = layer->expert_bytes;
}

void ExpertFetcher::mark_routed() {
  check(cudaEventRecordWithFlags(routed_.get(), queue_.stream(), cudaEventRecordExternal), kAction);
}

void ExpertFetcher::fetch(OffloadedExperts& layer, const int* loads) {
  // The experts that get no slot lie in scratch. The head needs more of that anyway, so it is mostly free.
  auto* spare = queue_.scratch<std::byte>((layer.experts - layer.resident) * layer.expert_bytes);
  queue_.record_host_work([this, &layer, loads, spare] { copy_missing(layer, loads, spare); });
  queue_.launched("moe.fetch");
}

// The resident experts' GEMMs may still be running. They read no slot that is overwritten here, because a touched
// expert keeps its slot, and they have ended before the homes change.
void ExpertFetcher::copy_missing(OffloadedExperts& layer, const int* loads, std::byte* spare) {
  const std::span host_loads(reinterpret_cast<int*>(loads_.get()), layer.experts);
  check(cudaStreamWaitEvent(reads_.get(), routed_.get()), kAction);
  check(cudaMemcpyAsync(host_loads.data(), loads, host_loads.size_bytes(), cudaMemcpyDeviceToHost, reads_.get()),
        kAction);
  check(cudaStreamSynchronize(reads_.get()), "running a pass");

  std::vector<int> missing = layer.placement.place(host_loads);
  layer.unplaced = missing;
  std::erase_if(layer.unplaced, [&](int expert) { return layer.slot_of(expert) != nullptr; });
  // A copy within the card may have to wait for the running GEMM, so those come last.
  const auto source_of = [&](int expert) {
    const auto index = std::ranges::find(ahead_sources_, layer.in_host(expert)) - ahead_sources_.begin();
    return index < std::ssize(ahead_sources_) ? ahead_slot(index) : layer.in_host(expert);
  };
  const auto from_host = [&](int expert) { return source_of(expert) == layer.in_host(expert); };
  std::ranges::stable_partition(missing, from_host);

  std::vector<OffloadedExperts::Home> fetched(layer.experts);
  for (const int expert : missing) {
    std::byte* home = layer.slot_of(expert);
    if (home == nullptr) home = std::exchange(spare, spare + layer.expert_bytes);
    check(cudaMemcpyAsync(home, source_of(expert), layer.expert_bytes, cudaMemcpyDefault, copies_.get()), kAction);
    fetched[expert] = home;
    if (from_host(expert)) fetched_bytes_ += layer.expert_bytes;
  }
  check(cudaEventRecord(copied_.get(), copies_.get()), kAction);
  layer.publish_homes(fetched, queue_.stream());
  check(cudaStreamWaitEvent(queue_.stream(), copied_.get()), kAction);

  ahead_sources_.clear();
  if (const auto next = layer.next.lock()) copy_ahead(*next);
}

void ExpertFetcher::copy_ahead(const OffloadedExperts& layer) {
  for (const int expert : layer.unplaced | std::views::take(kExpertsCopiedAhead)) {
    check(cudaMemcpyAsync(ahead_slot(std::ssize(ahead_sources_)), layer.in_host(expert), layer.expert_bytes,
                          cudaMemcpyHostToDevice, copies_.get()),
          kAction);
    ahead_sources_.push_back(layer.in_host(expert));
    fetched_bytes_ += layer.expert_bytes;
  }
}

}  // namespace cuda
}  // namespace fresco
