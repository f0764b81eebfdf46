#include "backend/cuda/expert_fetcher.h"

#include <utility>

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
  check(cudaStreamWaitEvent(copies_.get(), routed_.get()), kAction);
  check(cudaMemcpyAsync(host_loads.data(), loads, host_loads.size_bytes(), cudaMemcpyDeviceToHost, copies_.get()),
        kAction);
  check(cudaStreamSynchronize(copies_.get()), "running a pass");

  std::vector<OffloadedExperts::Home> fetched(layer.experts);
  for (const int expert : layer.placement.place(host_loads)) {
    std::byte* home = layer.slot_of(expert);
    if (home == nullptr) home = std::exchange(spare, spare + layer.expert_bytes);
    const std::byte* from = layer.host.get() + expert * layer.expert_bytes;
    check(cudaMemcpyAsync(home, from, layer.expert_bytes, cudaMemcpyHostToDevice, copies_.get()), kAction);
    fetched[expert] = home;
    fetched_bytes_ += layer.expert_bytes;
  }
  check(cudaEventRecord(copied_.get(), copies_.get()), kAction);
  layer.publish_homes(fetched, queue_.stream());
  check(cudaStreamWaitEvent(queue_.stream(), copied_.get()), kAction);
}

}  // namespace cuda
}  // namespace fresco
