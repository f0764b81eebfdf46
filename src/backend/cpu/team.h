#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

namespace fresco::cpu {

/// Where the CPU backends of one sharded model meet, each on a thread of its own.
class Team {
 public:
  explicit Team(int ranks) : shares_(ranks) {}

  /// Waits until every rank has brought its share, and gives them all, by rank. Throws an `Error` once the team
  /// has been abandoned.
  std::vector<const float*> meet(int rank, const float* share);

  /// For a rank that will not come.
  void abandon();
  [[nodiscard]] bool abandoned();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<const float*> shares_;
  std::vector<const float*> complete_;
  int arrived_ = 0;
  unsigned meetings_ = 0;
  bool abandoned_ = false;
};

}  // namespace fresco::cpu
