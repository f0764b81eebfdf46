#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "fresco/engine.h"

namespace fresco::server {

/// Loading, then serving, then draining. Thread-safe.
class Lifecycle {
 public:
  /// Ends the loading. The engine must outlive this.
  void serve(Engine& engine);

  /// The engine, for one piece of work, which a drain waits for as long as the pointer lives. Throws a
  /// `protocol::Failure` while loading or draining, or once the device has failed.
  std::shared_ptr<Engine> begin_work();

  /// Refuses new work and waits for the rest. After `grace`, that is told to end.
  void drain(std::chrono::seconds grace);

  /// Throws a `protocol::Failure` once the grace is over.
  void check_not_aborted() const;

  /// Zeros while loading.
  [[nodiscard]] Load load() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable idle_;
  Engine* engine_ = nullptr;
  int working_ = 0;
  bool draining_ = false;
  std::atomic<bool> aborted_ = false;
};

}  // namespace fresco::server
