#pragma once

#include <semaphore>

namespace fresco {

/// Waits for one of a semaphore's places, and holds it for as long as this lives.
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
