#include "schedule/pages.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <stdexcept>

namespace fresco {

// Low pages go out first and are reused first, so a CPU never touches more of its cache than it has needed.
PagePool::PagePool(int pages) : free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

int PagePool::take() {
  if (free_.empty()) throw std::logic_error("the KV cache has no free page");
  const int page = free_.back();
  free_.pop_back();
  return page;
}

PageTable::~PageTable() {
  for (const int page : std::views::reverse(pages_)) pool_.give_back(page);
}

PageList PageTable::cover(int begin, int end) {
  const int first_page = begin / kPageTokens;
  const auto kept = pages_.begin() + std::min<std::ptrdiff_t>(first_page - first_page_, std::ssize(pages_));
  std::for_each(pages_.begin(), kept, [&](int page) { pool_.give_back(page); });
  pages_.erase(pages_.begin(), kept);
  first_page_ = first_page;
  while (first_page_ + std::ssize(pages_) < ceil_div(end, kPageTokens)) pages_.push_back(pool_.take());
  return {first_page_, pages_};
}

}  // namespace fresco
