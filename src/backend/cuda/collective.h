#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cuda/launch/queue.h"

namespace fresco::cuda {

/// `count` arrays, one after the other, that add up to the sum over all ranks.
struct Addends {
  const Bf16* values;
  int count;
};

/// How one rank gets the others' shares.
class Collective {
 public:
  virtual ~Collective() = default;

  /// Records the exchange in the queue's graph. The result lies in its scratch, and is the same on every rank.
  virtual Addends exchange(Queue& queue, std::span<const Bf16> share) = 0;

  /// Ends every rank's wait for this one, for good.
  virtual void abandon() = 0;
  [[nodiscard]] virtual bool abandoned() const = 0;
};

/// One for each rank.
using Collectives = std::vector<std::unique_ptr<Collective>>;

/// For distinct cards. Throws an `Error` if NCCL is not installed.
Collectives connect_by_nccl(std::span<const int> cards);

/// For ranks that all run on one card, which NCCL refuses. It makes nothing faster, and lets sharding be tested.
Collectives share_one_card(int ranks);

}  // namespace fresco::cuda
