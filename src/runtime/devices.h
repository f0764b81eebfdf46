#pragma once

#include "backend/backend.h"
#include "fresco/options.h"

namespace fresco {

enum class RanksOpened : std::uint8_t {
  all,
  /// For timing one rank of several on a single card. It sums its own share through NCCL, so its results are wrong
  /// unless `tensor_parallel` is 1.
  first_card_alone,
};

/// One for each rank, as the options' `device`, `threads` and `tensor_parallel` ask.
Backends open_backends(const EngineOptions& options, RanksOpened ranks = RanksOpened::all);

}  // namespace fresco
