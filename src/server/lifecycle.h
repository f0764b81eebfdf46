#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "fresco/engine.h"

namespace fresco::server {

/// Tracks the server's state: loading, then serving, then draining. It is thread-safe.
class Lifecycle {
 public:
  /// Moves from loading to serving. The engine must outlive this object.
  void serve(Engine& engine);

  /// Returns the engine for one piece of work. `drain` waits for that work as long as the pointer lives. Throws a
  /// `protocol::Failure` while loading or draining, or once the device has failed.
  std::shared_ptr<Engine> begin_work();

  /// Refuses new work and waits for the work in progress. Whatever is still running after `grace` is told to end.
  void drain(std::chrono::seconds grace);

  /// Throws a `protocol::Failure` once the grace is over.
  void check_not_aborted() const;

  /// Returns the engine's load, or zeros while the model is loading.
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
