#pragma once

#include <vector>

#include "schedule/pages.h"
#include "schedule/prompt.h"

namespace fresco {

/// One sequence's pages in both pools: all its global ones, and the sliding ones of its window. It is also the
/// sequence's side of the prefix cache. The pages go back with it.
class PageTable {
 public:
  PageTable(PerPool<PagePool>& pools, int window) : pools_(pools), window_(window) {}
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable();

  /// Takes the longest prefix of the first `length` tokens that the cache has whole, with its last window, and returns
  /// its length. Call it first.
  int resume(const Prompt& prompt, int length);

  /// Holds just the pages for a pass over the positions from `begin`, which never moves back, to before `end`.
  PerPool<PageList> cover(int begin, int end);

  /// Offers the cache the full pages before `end`, which a pass has written. Call it before the next `cover`.
  void publish(const Prompt& prompt, int end);

 private:
  void extend_keys(const Prompt& prompt, int pages);
  /// The first sliding page that a pass from this position reads.
  [[nodiscard]] int window_page(int position) const;
  [[nodiscard]] bool is_near_resume_point(int page) const;

  PerPool<PagePool>& pools_;
  int window_;
  PerPool<int> first_page_{};
  PerPool<std::vector<int>> pages_;
  std::vector<PageKey> keys_;
  int published_ = 0;
  /// Where later requests are likely to leave this sequence. Sliding pages take ten times the memory of global ones, so
  /// only those before these points are kept for long.
  std::vector<int> resume_points_;
};

}  // namespace fresco
