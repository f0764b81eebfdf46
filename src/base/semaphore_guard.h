#pragma once

#include <semaphore>

namespace fresco {

/// Acquires a semaphore, and releases it when the guard is destroyed.
class SemaphoreGuard {
 public:
  explicit SemaphoreGuard(std::counting_semaphore<>& places) : places_(places) { places_.acquire(); }
  SemaphoreGuard(const SemaphoreGuard&) = delete;
  SemaphoreGuard& operator=(const SemaphoreGuard&) = delete;
  ~SemaphoreGuard() { places_.release(); }

 private:
  std::counting_semaphore<>& places_;
};

}  // namespace fresco
