#include "schedule/page_budget.h"

#include <algorithm>

namespace fresco {

bool PageBudget::allows(int slot, PageClaim claim) const {
  if (claim.held <= claims_[slot].held && claim.most <= claims_[slot].most) return true;
  std::ranges::copy(claims_, trial_.begin());
  trial_[slot] = claim;
  int free_pages = pages_;
  for (const PageClaim& each : trial_) free_pages -= each.held;

  // The sequence that lacks the fewest pages is the first that can finish.
  const auto lacking = [](const PageClaim& each) { return each.most - each.held; };
  std::ranges::sort(trial_, {}, lacking);
  for (const PageClaim& each : trial_) {
    if (lacking(each) > free_pages) return false;
    free_pages += each.held;
  }
  return true;
}

bool PageBudget::grant(int slot, PageClaim claim) {
  if (!allows(slot, claim)) return false;
  claims_[slot] = claim;
  return true;
}

}  // namespace fresco
