#include "runtime/memory_plan.h"

#include "backend/cuda/memory_costs.h"
#include "checkpoint/synthetic.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

MemoryPlan plan(double free_gigabytes, const EngineOptions& options = {}, bool is_card = true,
                double host_gigabytes = 32) {
  Config config = synthetic_config(30);
  config.vision = synthetic_vision_config();
  const Machine machine{.device = {"card", 64, 2048, is_card, true},
                        .device_bytes = static_cast<std::size_t>(free_gigabytes * 1e9),
                        .host_bytes = static_cast<std::size_t>(host_gigabytes * 1e9),
                        .costs = cuda::memory_costs(0)};
  return plan_memory(config, measure_weights(config, quantised(SyntheticTensors(), machine.device, options.quantize)),
                     machine, options);
}

TEST(MemoryPlanTest, TheDefaultContextIsTheModelsOrWhatFits) {
  EXPECT_EQ(plan(80).context_tokens, 262144);
  const MemoryPlan tight = plan(55);
  EXPECT_THAT(tight.context_tokens, AllOf(testing::Gt(32768), testing::Lt(131072)));
  EXPECT_EQ(tight.offloaded_layers, 0);
  EXPECT_LE(tight.device_bytes, 55e9);
}

TEST(MemoryPlanTest, OnlyGlobalLayersGrowWithTheContext) {
  const auto cache_bytes = [](int context, bool prefix_cache) {
    return plan(80, {.context_tokens = context, .prefix_cache = prefix_cache}).cache_bytes;
  };
  EXPECT_EQ(cache_bytes(16384, false) - cache_bytes(8192, false), area(8192, 20 * 1024));
  EXPECT_EQ(cache_bytes(8192, true) - cache_bytes(8192, false), area(2048, 220 * 1024)) << "a quarter, in both pools";
}

TEST(MemoryPlanTest, OnACardAllSlotsCanCommitInOnePassIfMemoryAllows) {
  const EngineOptions options{.context_tokens = 1280, .quantize = Quantization::fp8, .parallel = 16};
  const MemoryPlan roomy = plan(80, options);
  EXPECT_EQ(roomy.capacity.prompt_rows, 16 * 256);
  EXPECT_EQ(roomy.prefill_chunk, 1280);
  EXPECT_EQ(plan(80, options, false).capacity.prompt_rows, 1280);

  const MemoryPlan tight = plan(static_cast<double>(roomy.device_bytes) / 1e9 - 0.3, options);
  EXPECT_LT(tight.capacity.prompt_rows, 16 * 256);
  EXPECT_EQ(tight.offloaded_layers, 0);
}

TEST(MemoryPlanTest, EachSlotHasAWholeContext) {
  const MemoryPlan shared = plan(80, {.quantize = Quantization::fp8, .parallel = 16});
  EXPECT_GE(shared.capacity.pages[kGlobalPool] * kPageTokens, 16 * shared.context_tokens);
  EXPECT_GE(shared.context_tokens, 65536);
  EXPECT_LE(shared.device_bytes, 80e9);
  EXPECT_THAT(error_of(ErrorKind::device, [] { plan(80, {.context_tokens = 262144, .parallel = 16}); }),
              HasSubstr("lower `parallel`"));
  EXPECT_THAT(error_of(ErrorKind::invalid, [] { plan(80, {.parallel = 0}); }), HasSubstr("1 to 64"));
}

TEST(MemoryPlanTest, OffloadsAsFewLayersAsLeaveAFairContext) {
  const MemoryPlan small = plan(15.5, {.quantize = Quantization::int4});
  EXPECT_THAT(small.offloaded_layers, AllOf(testing::Gt(0), testing::Le(10)));
  EXPECT_GE(small.context_tokens, 8192);
  EXPECT_THAT(error_of(ErrorKind::device,
                       [&] {
                         plan(15.5, {.context_tokens = 8192,
                                     .quantize = Quantization::int4,
                                     .offload_layers = small.offloaded_layers - 1});
                       }),
              HasSubstr("raise `offload_layers`"));
  EXPECT_LE(plan(15.5, {.quantize = Quantization::int3}).offloaded_layers, 2);
  EXPECT_EQ(plan(80, {.offload_layers = 3}).offloaded_layers, 3);
}

TEST(MemoryPlanTest, SaysHowMuchIsNeededAndHowMuchIsFree) {
  EXPECT_THAT(error_of(ErrorKind::device, [] { plan(16, {}, false); }),
              AllOf(HasSubstr("needs 5"), HasSubstr("16.0 GB are free"), HasSubstr("`quantize`")));
  EXPECT_THAT(error_of(ErrorKind::device, [] { plan(16); }),
              AllOf(HasSubstr("host's RAM"), HasSubstr("32.0 GB are free")));
  EXPECT_THAT(error_of(ErrorKind::device, [] { plan(12, {.context_tokens = 262144}); }),
              HasSubstr("lower `context_tokens`"));
  EXPECT_THAT(error_of(ErrorKind::invalid, [] { plan(80, {.context_tokens = 262145}); }), HasSubstr("1 to 262144"));
  EXPECT_THAT(error_of(ErrorKind::invalid, [] { plan(80, {.offload_layers = 31}); }), HasSubstr("0 to 30"));
}

}  // namespace
}  // namespace fresco::test
