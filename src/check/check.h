// Holds a device against the CPU, on every kind of operation. It needs no model and no test data.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "backend/backend.h"

namespace fresco {

struct CheckResult {
  std::string name;
  double difference = 0;  ///< The largest, as a share of the largest result. For tokens, it is the share that differ.
  double bound = 0;
  std::optional<std::string> error;  ///< If the device could not run it.

  [[nodiscard]] bool passed() const { return !error && difference <= bound; }
};

/// Calls `report` after each check. It stops early only if the device is lost.
void check_device(Backend& device, Backend& cpu, const std::function<void(const CheckResult&)>& report);

}  // namespace fresco
