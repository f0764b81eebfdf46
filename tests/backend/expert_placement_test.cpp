#include "backend/expert_placement.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

namespace fresco::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Loads = std::vector<int>;

TEST(ExpertPlacementTest, DisplacesTheExpertThatWasUntouchedForLongest) {
  ExpertPlacement placement(5, 3);
  EXPECT_THAT(placement.place(Loads{1, 1, 1, 0, 0}), IsEmpty());
  EXPECT_THAT(placement.place(Loads{1, 0, 1, 0, 0}), IsEmpty());
  EXPECT_THAT(placement.place(Loads{0, 0, 1, 0, 1}), ElementsAre(4));
  EXPECT_EQ(placement.slot_of(4), 1);
  EXPECT_THAT(placement.place(Loads{1, 0, 1, 0, 1}), IsEmpty());
}

TEST(ExpertPlacementTest, APassThatTouchesMoreThanFitFetchesOnlyTheExcess) {
  ExpertPlacement placement(5, 2);
  EXPECT_THAT(placement.place(Loads{0, 1, 2, 9, 1}), ElementsAre(3, 2, 4));
  EXPECT_THAT(placement.place(Loads{0, 1, 2, 9, 1}), ElementsAre(2, 4));
  EXPECT_THAT(placement.place(Loads{1, 1, 1, 1, 1}), ElementsAre(0, 2, 4));
}

RC_GTEST_PROP(ExpertPlacementTest, EachTouchedExpertIsFetchedOrStaysInItsSlot,
              (const std::vector<std::uint8_t>& passes)) {
  constexpr int kExperts = 8;
  const int slots = *rc::gen::inRange(0, kExperts);
  ExpertPlacement placement(kExperts, slots);
  for (const std::uint8_t touched : passes) {
    Loads loads(kExperts);
    for (int expert = 0; expert < kExperts; ++expert) loads[expert] = touched >> expert & 1;
    const ExpertPlacement before = placement;
    const std::vector<int> fetched = placement.place(loads);
    std::multiset<int> taken;
    for (int expert = 0; expert < kExperts; ++expert) {
      const bool had_slot = before.slot_of(expert) != ExpertPlacement::kNoSlot;
      RC_ASSERT(std::ranges::count(fetched, expert) == (had_slot ? 0 : loads[expert]));
      if (had_slot && loads[expert] > 0) RC_ASSERT(placement.slot_of(expert) == before.slot_of(expert));
      taken.insert(placement.slot_of(expert));
    }
    for (int slot = 0; slot < slots; ++slot) RC_ASSERT(taken.count(slot) == 1U);
  }
}

}  // namespace
}  // namespace fresco::test
