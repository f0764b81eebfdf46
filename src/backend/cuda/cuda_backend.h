#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"
#include "backend/cuda/memory_costs.h"

namespace fresco {

struct CudaOptions {
  std::optional<int> threads;  ///< How many host threads load the weights.
  std::string_view kernels;    ///< As `EngineOptions::cuda_kernels`.
  bool always_reduce;          ///< Makes even a lone rank run its all-reduces through NCCL.
};

/// One backend for each of `cards`, which are all distinct or all the same. Throws an `Error` if the driver or a card
/// is missing or too old, or the cards are unlike.
Backends open_cuda_backends(std::span<const int> cards, const CudaOptions& options);

}  // namespace fresco
