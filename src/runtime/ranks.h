#pragma once

#include <barrier>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/devices.h"
#include "runtime/memory_plan.h"

namespace fresco {

/// The tensor-parallel ranks: each has a shard of the model, a backend and a thread. Rank 0 runs on the caller's
/// thread, and is usually the only one. All ranks end a pass with the same results, so callers read those of rank 0.
class Ranks {
 public:
  Ranks(Backends backends, const Config& config, const TensorSource& tensors, std::span<const AdapterTensors> adapters,
        const MemoryPlan& plan, const EngineOptions& options);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  /// Runs `work` on all ranks at once, and waits. If a rank throws, the others stop waiting for it, and the first
  /// exception is rethrown here.
  void for_each(const std::function<void(Model&, int rank)>& work);

  [[nodiscard]] const Backend& backend() const { return *backends_.front(); }
  [[nodiscard]] Model& model() { return models_.front(); }

 private:
  void run_work(int rank);

  Backends backends_;
  std::deque<Model> models_;
  std::barrier<> barrier_;                                       // all ranks pass it before and after each work
  const std::function<void(Model&, int rank)>* work_ = nullptr;  // null tells the threads to end
  std::mutex mutex_;
  std::exception_ptr first_error_;
  std::vector<std::jthread> threads_;
};

}  // namespace fresco
