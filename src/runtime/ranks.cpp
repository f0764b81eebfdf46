#include "runtime/ranks.h"

#include <utility>

namespace fresco {

Ranks::Ranks(Backends backends, const Config& config, const TensorSource& tensors, const MemoryPlan& plan,
             const EngineOptions& options)
    : backends_(std::move(backends)), gate_(std::ssize(backends_)) {
  const int ranks = static_cast<int>(backends_.size());
  for (int rank = 0; rank < ranks; ++rank) {
    const auto report = [&](std::size_t loaded, std::size_t total) {
      if (options.on_load) options.on_load(rank * total + loaded, ranks * total);
    };
    Backend& backend = *backends_[rank];
    models_.emplace_back(
        backend, config,
        load_weights(backend, config, tensors, {rank, options.tensor_parallel}, plan.offloaded_layers, report),
        plan.capacity, options.sparse_conditioning);
  }
  for (int rank = 1; rank < ranks; ++rank) {
    threads_.emplace_back([this, rank] {
      for (gate_.arrive_and_wait(); work_ != nullptr; gate_.arrive_and_wait()) attempt(rank);
    });
  }
}

Ranks::~Ranks() {
  work_ = nullptr;
  gate_.arrive_and_wait();
}

void Ranks::for_each(const std::function<void(Model&, int rank)>& work) {
  work_ = &work;
  gate_.arrive_and_wait();
  attempt(0);
  if (first_error_) std::rethrow_exception(std::exchange(first_error_, nullptr));
}

void Ranks::attempt(int rank) {
  try {
    (*work_)(models_[rank], rank);
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    if (!first_error_) first_error_ = std::current_exception();
    backends_[rank]->abandon_ranks();
  }
  gate_.arrive_and_wait();
}

}  // namespace fresco
