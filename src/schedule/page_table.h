#pragma once

#include <vector>

#include "schedule/pages.h"
#include "schedule/prompt.h"

namespace fresco {

/// One sequence's KV pages: all its pages in the global pool, and those of its attention window in the sliding pool.
/// The table also reads and feeds the prefix cache. Destroying it gives the pages back.
class PageTable {
 public:
  PageTable(PerPool<PagePool>& pools, int window) : pools_(pools), window_(window) {}
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable();

  /// Takes the longest cached prefix of the first `length` tokens, and returns its length. A prefix is usable if the
  /// cache has all its global pages and the sliding pages of its last window. It ends on the edge of a page, or at the
  /// start of a picture. Call this before any other method.
  int resume(const Prompt& prompt, int length);

  /// Takes and gives back pages so that the table holds exactly those that a pass over positions [begin, end) needs.
  /// `begin` must never decrease from one call to the next.
  PerPool<PageList> cover(int begin, int end);

  /// Offers the prefix cache the full pages before `end`, which a pass has written. Call this before the next `cover`.
  void publish(const Prompt& prompt, int end);

 private:
  [[nodiscard]] bool can_write_from(int position) const;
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
  /// The positions at which later requests are likely to diverge from this sequence. Sliding pages take ten times the
  /// memory of global ones, so only those just before these positions are kept for long.
  std::vector<int> resume_points_;
};

}  // namespace fresco
