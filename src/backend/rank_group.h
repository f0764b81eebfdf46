#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

namespace fresco {

/// Where the ranks that share one device meet, each on a thread of its own.
class RankGroup {
 public:
  explicit RankGroup(int ranks) : shares_(ranks) {}

  [[nodiscard]] int ranks() const { return static_cast<int>(shares_.size()); }

  /// Waits until every rank has brought its share, and gives them all, by rank. Throws an `Error` once the group
  /// has been abandoned.
  std::vector<const void*> meet(int rank, const void* share);

  /// For a rank that will not come.
  void abandon();
  [[nodiscard]] bool abandoned();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<const void*> shares_;
  std::vector<const void*> complete_;
  int arrived_ = 0;
  unsigned meetings_ = 0;
  bool abandoned_ = false;
};

}  // namespace fresco
