#pragma once

#include <functional>
#include <memory>
#include <optional>

namespace hwy {
class ThreadPool;
}

namespace fresco {

class ThreadPool {
 public:
  /// `threads` counts the caller. Unset: one for each processor that the process may use.
  explicit ThreadPool(std::optional<int> threads);
  ~ThreadPool();

  /// One for each processor that the process may use.
  static int most_threads();

  [[nodiscard]] int threads() const;

  /// Calls `task` with 0 to `count - 1` and waits. Tasks neither throw nor use the pool.
  void for_each(int count, const std::function<void(int)>& task);

 private:
  std::unique_ptr<hwy::ThreadPool> pool_;
};

}  // namespace fresco
