#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "backend/batch.h"
#include "base/digest.h"

namespace fresco {

/// All that a full page's keys and values depend on.
struct PageKey {
  Digest chain;  ///< Of the prompt's salt, and of the tokens and pictures from the start of the sequence to the end of
                 ///< the page.
  std::array<Token, kPageTokens> tokens;

  auto operator<=>(const PageKey&) const = default;
};

/// The pages of one pool. A page that has a key can be shared, and keeps its contents after its last user, until
/// there is no free page left.
class PagePool {
 public:
  explicit PagePool(int pages);
  PagePool(PagePool&&) noexcept = default;  // a copy would point into the original's lists

  /// A free page, or else the idle one that is first in line. The memory plan sees to it that there is one.
  int take();
  [[nodiscard]] bool has(const PageKey& key) const { return index_.contains(key); }
  int share(const PageKey& key);
  /// A page that is `worth_keeping` goes to the end of the line, and another to its front.
  void give_back(int page, bool worth_keeping);

  /// The page must not be written to afterwards. It takes the place of any other with that key.
  void publish(int page, const PageKey& key);
  void forget_all();

  /// Free or idle.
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
  std::list<int> not_idle_;  // keeps the other nodes, so that giving a page back never allocates
  Index index_;
};

/// The most pages that a range of this many positions can touch.
inline int pages_spanning(int tokens) { return ceil_div(tokens + kPageTokens - 1, kPageTokens); }

}  // namespace fresco
