#include "backend/expert_placement.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fresco {

ExpertPlacement::ExpertPlacement(int experts, int slots) : slots_(experts, kNoSlot), last_passes_(experts) {
  std::iota(slots_.begin(), slots_.begin() + slots, 0);
}

std::vector<int> ExpertPlacement::place(std::span<const int> loads) {
  pass_ += 1;
  std::vector<int> missing;
  std::vector<int> idle;
  for (int expert = 0; expert < std::ssize(slots_); ++expert) {
    const bool is_touched = loads[expert] > 0;
    const bool has_slot = slots_[expert] != kNoSlot;
    if (is_touched) last_passes_[expert] = pass_;
    if (is_touched && !has_slot) missing.push_back(expert);
    if (!is_touched && has_slot) idle.push_back(expert);
  }
  // The busiest experts are the likeliest to be touched again, so they get slots first.
  std::ranges::stable_sort(missing, std::greater{}, [&](int expert) { return loads[expert]; });
  std::ranges::stable_sort(idle, {}, [&](int expert) { return last_passes_[expert]; });
  for (std::size_t i = 0; i < std::min(missing.size(), idle.size()); ++i) {
    slots_[missing[i]] = std::exchange(slots_[idle[i]], kNoSlot);
  }
  return missing;
}

}  // namespace fresco
