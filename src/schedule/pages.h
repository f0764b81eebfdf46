#pragma once

#include <vector>

#include "backend/batch.h"

namespace fresco {

/// The free pages of one pool.
class PagePool {
 public:
  explicit PagePool(int pages);

  /// The memory plan sizes each pool so that this cannot run out.
  int take();
  void give_back(int page) { free_.push_back(page); }

  [[nodiscard]] int free_pages() const { return static_cast<int>(free_.size()); }

 private:
  std::vector<int> free_;
};

/// The pages that hold a range of one sequence's positions. They go back to the pool with it.
class PageTable {
 public:
  explicit PageTable(PagePool& pool) : pool_(pool) {}
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable();

  /// Gives back the pages before position `begin`, which never moves back, and takes those needed up to `end`.
  PageList cover(int begin, int end);

  /// The most pages that a range of this many positions can touch.
  static int pages_spanning(int tokens) { return ceil_div(tokens + kPageTokens - 1, kPageTokens); }

 private:
  PagePool& pool_;
  int first_page_ = 0;
  std::vector<int> pages_;
};

}  // namespace fresco
