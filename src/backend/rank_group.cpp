#include "backend/rank_group.h"

#include "base/error.h"

namespace fresco {

std::vector<const void*> RankGroup::meet(int rank, const void* share) {
  std::unique_lock lock(mutex_);
  const unsigned meeting = meetings_;
  shares_[rank] = share;
  arrived_ += 1;
  if (arrived_ == ranks() && !abandoned_) {
    complete_ = shares_;
    arrived_ = 0;
    meetings_ += 1;
    changed_.notify_all();
  }
  changed_.wait(lock, [&] { return meetings_ != meeting || abandoned_; });
  if (meetings_ == meeting) fail(ErrorKind::device, "another rank has failed; start fresco again");
  return complete_;
}

void RankGroup::abandon() {
  const std::scoped_lock lock(mutex_);
  abandoned_ = true;
  changed_.notify_all();
}

bool RankGroup::abandoned() {
  const std::scoped_lock lock(mutex_);
  return abandoned_;
}

}  // namespace fresco
