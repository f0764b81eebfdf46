#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "fresco/memory_meter.h"

namespace fresco::server {

/// The host memory that all requests may take together: for their bodies, for parsing and tokenizing them, for their
/// pictures and constraints, and for the replies that their clients have not read. Each of those is estimated, and
/// counted before it is allocated. Thread-safe.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  explicit MemoryBudget(std::size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// A quarter of what the process could take now, up to 4 GiB.
  static std::size_t default_bytes();

  /// Opens the meter for one request. The budget itself must be owned by a `shared_ptr`. The meter refuses with an
  /// `Error` of the kind busy if other requests are in the way, and too_large if the request would not fit even alone.
  [[nodiscard]] std::shared_ptr<MemoryMeter> open_account();

  [[nodiscard]] std::size_t used_bytes() const;

  /// Whether a new thread's stack would still leave enough address space for what has been promised to requests.
  [[nodiscard]] bool has_room_for_thread() const;

 private:
  class Account;

  std::size_t capacity_bytes_;
  mutable std::mutex mutex_;
  std::size_t used_bytes_ = 0;
};

}  // namespace fresco::server
