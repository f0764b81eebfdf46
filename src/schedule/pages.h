#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "backend/batch.h"
#include "base/digest.h"

namespace fresco {

/// Identifies a full KV page in the prefix cache, by everything that its keys and values depend on.
struct PageKey {
  /// A hash of the prompt's salt, and of all tokens and pictures from the sequence's start to the page's end.
  Digest chain;
  std::array<Token, kPageTokens> tokens;

  auto operator<=>(const PageKey&) const = default;
};

/// Allocates the KV pages of one pool. A page that has a key can be shared. When its last user gives it back it becomes
/// idle: it keeps its contents until it is evicted for lack of a free page.
class PagePool {
 public:
  explicit PagePool(int pages);
  PagePool(PagePool&&) noexcept = default;  // a copy would point into the original's lists

  /// Takes a free page, or else evicts the first idle one. The memory plan guarantees that there is one or the other.
  int take();
  [[nodiscard]] bool has(const PageKey& key) const { return index_.contains(key); }
  [[nodiscard]] bool is_idle(const PageKey& key) const { return has(key) && pages_[index_.at(key)].users == 0; }
  int share(const PageKey& key);
  /// Takes an idle page out of the prefix cache with its contents, so that it may be written again.
  int withdraw(const PageKey& key);
  /// Releases a page. If it becomes idle, it is put last in the eviction order if `worth_keeping`, and first otherwise.
  void give_back(int page, bool worth_keeping);

  /// Enters a page into the prefix cache, in place of any other with that key. The page must not be written afterwards.
  void publish(int page, const PageKey& key);
  void forget_all();

  /// Counts the pages that are free or idle.
  [[nodiscard]] int unused_pages() const { return static_cast<int>(free_.size() + idle_.size()); }

 private:
  using Index = std::map<PageKey, int>;

  struct Page {
    int users = 0;
    std::optional<Index::iterator> key;
    std::list<int>::iterator place;  // in `idle_` if it is idle, and else in `not_idle_`
  };

  void forget(int page);

  std::vector<Page> pages_;
  std::vector<int> free_;
  std::list<int> idle_;
  std::list<int> not_idle_;  // holds the other pages' list nodes, so that giving a page back never allocates
  Index index_;
};

/// The most pages that a range of this many positions can touch.
inline int pages_spanning(int tokens) { return ceil_div(tokens + kPageTokens - 1, kPageTokens); }

}  // namespace fresco
