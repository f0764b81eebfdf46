#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fresco {

/// Decides which of a layer's experts lie in the slots that a card has for them. The others wait in host RAM.
///
/// An expert that a pass touches takes the slot of the one that has gone untouched for longest. No expert of the same
/// pass is ever displaced, because a pass that touches more than fit would then fetch them all again at every step.
class ExpertPlacement {
 public:
  static constexpr int kNoSlot = -1;

  /// At first, slot `i` holds expert `i`.
  ExpertPlacement(int experts, int slots);

  /// Takes each expert's load in a pass, and returns the experts that must be fetched. Those that are then still
  /// without a slot are needed for this pass alone.
  std::vector<int> place(std::span<const int> loads);

  [[nodiscard]] int slot_of(int expert) const { return slots_[expert]; }

 private:
  std::vector<int> slots_;                 // [expert]
  std::vector<std::int64_t> last_passes_;  // [expert]: the last pass that touched it.
  std::int64_t pass_ = 0;
};

}  // namespace fresco
