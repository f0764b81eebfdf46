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

/// Implements the public `why_no_card`.
std::optional<std::string> explain_unused_card(const EngineOptions& options);

}  // namespace fresco
