#pragma once

#include <vector>

namespace fresco {

/// The global pages of one sequence. Pages that it shares with others count for each.
struct PageClaim {
  int held = 0;  ///< What it needs until its current block is committed.
  int most = 0;  ///< What it needs if its reply spends the whole token budget.
};

/// Shares the global pool among the slots so that no sequence ever lacks a page, by the banker's algorithm.
///
/// A claim is granted only if the sequences can still all reach their most, one after the other, each with the pages
/// that those before it gave back. So some sequence can always go on. Most replies end long before their budget, which
/// lets many more run than if each reserved its most.
class PageBudget {
 public:
  PageBudget(int pages, int slots) : pages_(pages), claims_(slots), trial_(slots) {}

  /// Whether the slot may have this claim in place of its present one.
  [[nodiscard]] bool allows(int slot, PageClaim claim) const;
  /// Records the claim if it is allowed, and returns whether it was.
  bool grant(int slot, PageClaim claim);
  void release(int slot) { claims_[slot] = {}; }

 private:
  int pages_;
  std::vector<PageClaim> claims_;
  mutable std::vector<PageClaim> trial_;  // so that `allows` cannot fail for lack of memory
};

}  // namespace fresco
