#pragma once

#include <barrier>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/devices.h"
#include "runtime/memory_plan.h"

namespace fresco {

/// A model's shards, each on a backend and a thread of its own. Mostly there is just one, on the caller's thread. All
/// end a pass with the same results, so the first speaks for them.
class Ranks {
 public:
  Ranks(Backends backends, const Config& config, const TensorSource& tensors, const MemoryPlan& plan,
        const EngineOptions& options);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  /// Does this on every rank at once, and waits. If one throws, so does this, and the others do not wait for it.
  void for_each(const std::function<void(Model&, int rank)>& work);

  [[nodiscard]] const Backend& backend() const { return *backends_.front(); }
  [[nodiscard]] Model& model() { return models_.front(); }

 private:
  void attempt(int rank);

  Backends backends_;
  std::deque<Model> models_;
  std::barrier<> gate_;                                          // passed before and after each work
  const std::function<void(Model&, int rank)>* work_ = nullptr;  // null: the threads end
  std::mutex mutex_;
  std::exception_ptr first_error_;
  std::vector<std::jthread> threads_;
};

}  // namespace fresco
