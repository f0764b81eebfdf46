#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

namespace fresco {

/// A barrier at which tensor-parallel ranks, each on its own thread, exchange one pointer each.
class RankGroup {
 public:
  explicit RankGroup(int ranks) : shares_(ranks) {}

  [[nodiscard]] int ranks() const { return static_cast<int>(shares_.size()); }

  /// Waits until every rank has called it, and returns all their `share` pointers in rank order. Throws an `Error` once
  /// the group has been abandoned.
  std::vector<const void*> meet(int rank, const void* share);

  /// A rank that has failed calls this, so that the others stop waiting for it.
  void abandon();
  [[nodiscard]] bool abandoned();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<const void*> shares_;    // of the meeting in progress
  std::vector<const void*> complete_;  // of the last meeting, which a slow rank may not have read yet
  int arrived_ = 0;
  unsigned meetings_ = 0;
  bool abandoned_ = false;
};

}  // namespace fresco
