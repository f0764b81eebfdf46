#pragma once

#include "backend/backend.h"
#include "fresco/options.h"

namespace fresco {

enum class RanksOpened : std::uint8_t {
  all,
  /// Opens only the first rank, to time it on a single card. Its NCCL all-reduce sums only its own shard, so the
  /// results are wrong unless `tensor_parallel` is 1.
  first_card_alone,
};

/// Opens a backend for each rank, as the options' `device`, `threads` and `tensor_parallel` ask.
Backends open_backends(const EngineOptions& options, RanksOpened ranks = RanksOpened::all);

struct DeviceEntry {
  std::string device;  ///< As `EngineOptions::device` takes it.
  std::string description;
  std::optional<std::string> problem;  ///< If it cannot be used: the cause, and what would help.
  bool is_default = false;             ///< `auto` chooses it.
};

/// Every device of the machine. If CUDA or Vulkan finds none, an entry says why.
std::vector<DeviceEntry> list_devices();

/// Implements the public `why_no_card`.
std::optional<std::string> explain_unused_card(const EngineOptions& options);

}  // namespace fresco
