#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "schedule/canvas_by_load.h"
#include "schedule/page_budget.h"

namespace fresco::test {
namespace {

TEST(CanvasByLoadTest, ATierIsKeptWithinOneRequestOfItsRange) {
  CanvasByLoad policy;
  constexpr int kWhole = INT_MAX;
  for (const auto& [requests, rows] : {std::pair{1, kWhole},
                                       {3, kWhole},
                                       {4, 128},
                                       {2, 128},
                                       {12, 128},
                                       {13, 32},
                                       {64, 32},
                                       {11, 32},
                                       {10, 128},
                                       {1, kWhole},
                                       {12, 32},
                                       {2, kWhole}}) {
    const CanvasLimit limit = policy.limit_for(requests);
    EXPECT_EQ(limit.rows, rows) << requests;
    EXPECT_EQ(limit.freezes, rows == 32);
  }
}

TEST(PageBudgetTest, OpenEndedRepliesShareWhatOneOfThemDoesNotNeed) {
  PageBudget budget(20, 8);
  for (int slot = 0; slot < 6; ++slot) EXPECT_TRUE(budget.grant(slot, {2, 10}));
  EXPECT_FALSE(budget.allows(6, {2, 10})) << "none could reach its end";
  EXPECT_TRUE(budget.allows(6, {2, 3})) << "this one can, and then gives its pages back";
  EXPECT_TRUE(budget.grant(0, {9, 10}));
  EXPECT_FALSE(budget.grant(1, {3, 10}));
  budget.release(0);
  EXPECT_TRUE(budget.grant(1, {3, 10}));
}

RC_GTEST_PROP(PageBudgetTest, NeverOverdrawsAndNeverDeadlocks, ()) {
  constexpr int kSlots = 5;
  const int pages = *rc::gen::inRange(1, 40);
  PageBudget budget(pages, kSlots);
  std::array<PageClaim, kSlots> claims{};
  const auto can_go_on = [&](int slot) {
    const auto [held, most] = claims[slot];
    return most > 0 && budget.allows(slot, {most, most});
  };
  for (int turn = 0; turn < 200; ++turn) {
    const int slot = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, kSlots));
    PageClaim wanted = claims[slot];
    if (wanted.most == 0) wanted.most = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(1, pages + 1));
    if (++wanted.held > wanted.most) {
      budget.release(slot);
      claims[slot] = {};
    } else if (budget.grant(slot, wanted)) {
      claims[slot] = wanted;
    }
    int held = 0;
    bool someone_goes_on = false;
    for (int other = 0; other < kSlots; ++other) {
      held += claims[other].held;
      someone_goes_on = someone_goes_on || can_go_on(other);
    }
    RC_ASSERT(held <= pages);
    RC_ASSERT(held == 0 || someone_goes_on);
  }
}

}  // namespace
}  // namespace fresco::test
