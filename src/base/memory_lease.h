#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "fresco/memory_meter.h"

namespace fresco {

/// Charges bytes to a request's meter, and gives them back when it is destroyed. Without a meter it does nothing.
class MemoryLease {
 public:
  MemoryLease() = default;
  explicit MemoryLease(std::shared_ptr<MemoryMeter> meter, std::size_t bytes = 0) : meter_(std::move(meter)) {
    grow_by(bytes);
  }
  MemoryLease(MemoryLease&& other) noexcept { swap(other); }
  MemoryLease& operator=(MemoryLease&& other) noexcept {
    swap(other);
    return *this;
  }
  ~MemoryLease() {
    if (meter_) meter_->give_back(bytes_);
  }

  /// Call these before the memory is allocated. They throw what the meter throws.
  void grow_by(std::size_t bytes) {
    if (meter_ && bytes > 0) meter_->take(bytes);
    bytes_ += bytes;
  }
  void grow_to(std::size_t bytes) {
    if (bytes > bytes_) grow_by(bytes - bytes_);
  }

 private:
  void swap(MemoryLease& other) noexcept {
    std::swap(meter_, other.meter_);
    std::swap(bytes_, other.bytes_);
  }

  std::shared_ptr<MemoryMeter> meter_;
  std::size_t bytes_ = 0;
};

}  // namespace fresco
