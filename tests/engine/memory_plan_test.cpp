#include "engine/memory_plan.h"

#include "checkpoint/synthetic.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

MemoryPlan plan(double free_gigabytes, std::optional<int> context = {}) {
  const Config config = synthetic_config(30);
  return plan_memory(config, weight_bytes(config, SyntheticTensors()), {"card", 64, 2048},
                     static_cast<std::size_t>(free_gigabytes * 1e9), context);
}

TEST(MemoryPlanTest, TheDefaultContextIsTheModelsOrWhatFits) {
  EXPECT_EQ(plan(80).context_tokens, 262144);
  const MemoryPlan tight = plan(54);
  EXPECT_THAT(tight.context_tokens, AllOf(testing::Gt(32768), testing::Lt(131072)));
  EXPECT_LT(tight.weight_bytes + tight.cache_bytes, 53e9);
}

TEST(MemoryPlanTest, OnlyGlobalLayersGrowWithTheContext) {
  EXPECT_EQ(plan(80, 16384).cache_bytes - plan(80, 8192).cache_bytes, area(8192, 20 * 1024));
}

TEST(MemoryPlanTest, SaysHowMuchIsNeededAndHowMuchIsFree) {
  EXPECT_THAT(error_of(ErrorKind::device, [] { plan(16); }),
              AllOf(HasSubstr("needs 52."), HasSubstr("16.0 GB are free"), HasSubstr("another device")));
  EXPECT_THAT(error_of(ErrorKind::device, [] { plan(54, 262144); }), HasSubstr("lower the context size"));
  EXPECT_THAT(error_of(ErrorKind::invalid, [] { plan(80, 262145); }), HasSubstr("1 to 262144"));
}

}  // namespace
}  // namespace fresco::test
