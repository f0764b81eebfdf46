#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/launch/queue.h"

namespace fresco::cuda {

/// One rank's end of the all-reduce, by which it gets the other ranks' shares of a sum.
class Collective {
 public:
  virtual ~Collective() = default;

  /// Records the exchange in the queue's graph. The result lies in its scratch, and is the same on every rank.
  virtual Addends exchange(Queue& queue, std::span<const Bf16> share) = 0;

  /// A rank that has failed calls this. No rank waits for it from then on, and the collective is unusable.
  virtual void abandon() = 0;
  [[nodiscard]] virtual bool abandoned() const = 0;
};

/// One for each rank.
using Collectives = std::vector<std::unique_ptr<Collective>>;

/// Connects ranks on distinct cards. Throws an `Error` if NCCL is not installed.
Collectives connect_by_nccl(std::span<const int> cards);

/// Connects ranks that all run on one card, which NCCL refuses to do. That is no faster, but lets sharding be tested.
Collectives share_one_card(int ranks);

}  // namespace fresco::cuda
