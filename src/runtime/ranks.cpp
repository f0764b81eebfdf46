#include "runtime/ranks.h"

#include <utility>

namespace fresco {

Ranks::Ranks(Backends backends, const Config& config, const TensorSource& tensors,
             std::span<const AdapterTensors> adapters, const MemoryPlan& plan, const EngineOptions& options)
    : backends_(std::move(backends)), barrier_(std::ssize(backends_)) {
  const int ranks = static_cast<int>(backends_.size());
  for (int rank = 0; rank < ranks; ++rank) {
    const auto report = [&](std::size_t loaded, std::size_t total) {
      if (options.on_load) options.on_load(rank * total + loaded, ranks * total);
    };
    Backend& backend = *backends_[rank];
    const Shard shard{rank, options.tensor_parallel};
    Weights weights = load_weights(backend, config, tensors, shard, plan.offloading, report, adapters);
    models_.emplace_back(backend, config, std::move(weights), plan.capacity, options.sparse_conditioning);
    backend.reserve_scratch(plan.scratch_bytes);
  }
  for (int rank = 1; rank < ranks; ++rank) {
    threads_.emplace_back([this, rank] {
      while (true) {
        barrier_.arrive_and_wait();
        if (work_ == nullptr) return;
        run_work(rank);
      }
    });
  }
}

Ranks::~Ranks() {
  work_ = nullptr;
  barrier_.arrive_and_wait();
}

void Ranks::for_each(const std::function<void(Model&, int rank)>& work) {
  work_ = &work;
  barrier_.arrive_and_wait();
  run_work(0);
  if (first_error_) std::rethrow_exception(std::exchange(first_error_, nullptr));
}

void Ranks::run_work(int rank) {
  try {
    (*work_)(models_[rank], rank);
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    if (!first_error_) first_error_ = std::current_exception();
    backends_[rank]->abandon_ranks();
  }
  barrier_.arrive_and_wait();
}

}  // namespace fresco
