#include "base/thread_pool.h"

#include <hwy/contrib/thread_pool/thread_pool.h>

namespace fresco {

ThreadPool::ThreadPool(std::optional<int> threads)
    : pool_(std::make_unique<hwy::ThreadPool>(threads.value_or(most_threads()) - 1)) {}

ThreadPool::~ThreadPool() = default;

int ThreadPool::most_threads() { return static_cast<int>(hwy::ThreadPool::MaxThreads()) + 1; }

int ThreadPool::threads() const { return static_cast<int>(pool_->NumWorkers()); }

void ThreadPool::for_each(int count, const std::function<void(int)>& task) {
  pool_->Run(0, count, [&](std::uint64_t index, std::size_t /*worker*/) { task(static_cast<int>(index)); });
}

}  // namespace fresco
