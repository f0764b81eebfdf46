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
  /// `threads` includes the calling thread. If it is unset, the pool has `most_threads()`.
  explicit ThreadPool(std::optional<int> threads);
  ~ThreadPool();

  /// Returns the number of processors that the process may use.
  static int most_threads();

  [[nodiscard]] int threads() const;

  /// Calls `task` with 0 to `count - 1` and waits for all calls. A task must not throw or use the pool.
  void for_each(int count, const std::function<void(int)>& task);

 private:
  std::unique_ptr<hwy::ThreadPool> pool_;
};

}  // namespace fresco
