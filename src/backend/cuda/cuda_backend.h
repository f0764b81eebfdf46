#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"

namespace fresco {

/// Whether there is a driver, and card 0 is one that the kernels run on.
bool has_usable_card();

struct CudaOptions {
  std::optional<int> threads;  ///< That load the weights.
  std::string_view kernels;    ///< As `EngineOptions::cuda_kernels`.
  bool always_reduce;          ///< Even a lone rank sums through NCCL.
};

/// One backend for each of `cards`, which are all distinct or all the same. Throws an `Error` if the driver or a card
/// is missing or too old, or the cards are unlike.
Backends open_cuda_backends(std::span<const int> cards, const CudaOptions& options);

}  // namespace fresco
