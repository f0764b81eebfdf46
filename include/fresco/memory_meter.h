#pragma once

#include <cstddef>

namespace fresco {

/// Lets a program bound the host memory that its requests take together. The engine tells a request's meter what it is
/// about to spend on tokenizing, pictures, constraints and unread events. Any thread may call the meter.
class MemoryMeter {
 public:
  virtual ~MemoryMeter() = default;

  /// To refuse, throw an `Error` of the kind busy or too_large. The request then fails with that error.
  virtual void take(std::size_t bytes) = 0;
  virtual void give_back(std::size_t bytes) noexcept = 0;
};

}  // namespace fresco
