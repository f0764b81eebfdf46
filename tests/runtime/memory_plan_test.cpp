#include "runtime/memory_plan.h"

#include "backend/cuda/memory_costs.h"
#include "checkpoint/synthetic.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

MemoryPlan plan_on(const Machine& machine, const EngineOptions& options, std::optional<RequestSize> only_request = {}) {
  Config config = synthetic_config(30);
  config.vision = synthetic_vision_config();
  return plan_memory(config, measure_weights(config, quantised(SyntheticTensors(), machine.device, options.quantize)),
                     machine, options, only_request);
}

MemoryPlan plan(double free_gigabytes, const EngineOptions& options = {}, bool is_card = true,
                double host_gigabytes = 32, std::optional<RequestSize> only_request = {}) {
  const Machine machine{.device = {"card", 64, 2048, is_card, true},
                        .device_bytes = static_cast<std::size_t>(free_gigabytes * 1e9),
                        .host_bytes = static_cast<std::size_t>(host_gigabytes * 1e9),
                        .costs = cuda::memory_costs(0)};
  return plan_on(machine, options, only_request);
}

TEST(MemoryPlanTest, TheDefaultContextIsTheModelsOrWhatFits) {
  EXPECT_EQ(plan(80).context_tokens, 262144);
  const MemoryPlan tight = plan(55);
  EXPECT_THAT(tight.context_tokens, AllOf(testing::Gt(32768), testing::Lt(131072)));
  EXPECT_EQ(tight.offloaded_layers(), 0);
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
  EXPECT_EQ(tight.offloaded_layers(), 0);
}

TEST(MemoryPlanTest, ManySlotsShareTheGlobalPool) {
  const auto pool_tokens = [](const MemoryPlan& made) { return made.capacity.pages[kGlobalPool] * kPageTokens; };
  const MemoryPlan shared = plan(80, {.quantize = Quantization::fp8, .parallel = 16});
  EXPECT_EQ(shared.context_tokens, 262144);
  EXPECT_THAT(pool_tokens(shared), AllOf(testing::Gt(16 * 65536), testing::Lt(16 * 262144)));
  EXPECT_THAT(static_cast<double>(shared.device_bytes), AllOf(testing::Gt(79e9), testing::Le(80e9)));
  EXPECT_GE(pool_tokens(plan(80, {.context_tokens = 8000, .parallel = 16})), 16 * (8000 + 256)) << "if there is room";
  EXPECT_THAT(error_of(ErrorKind::device, [] { plan(60, {.context_tokens = 262144, .parallel = 16}, false); }),
              HasSubstr("lower `parallel`"));
  EXPECT_THAT(error_of(ErrorKind::invalid, [] { plan(80, {.parallel = 0}); }), HasSubstr("1 to 64"));
}

constexpr Quantization kInt4 = Quantization::int4;

TEST(MemoryPlanTest, OffloadsTheTowerAndThenAsFewExpertsAsLeaveAFairContext) {
  const MemoryPlan nearly = plan(18.2, {.quantize = kInt4});
  EXPECT_TRUE(nearly.offloading.vision);
  EXPECT_EQ(nearly.offloading.experts, 0);
  EXPECT_FALSE(plan(24, {.quantize = kInt4}).offloading.vision);

  const MemoryPlan small = plan(15.5, {.quantize = kInt4});
  const double one_expert = static_cast<double>(small.weights.expert_bytes.front()) / 128;
  EXPECT_THAT(static_cast<double>(small.device_bytes), AllOf(testing::Le(15.5e9), testing::Gt(15.5e9 - one_expert)));
  EXPECT_EQ(small.offloading.layers, 30);
  EXPECT_EQ(small.context_tokens, 8192);
  const EngineOptions too_few{
      .context_tokens = 8192, .quantize = kInt4, .offload_layers = small.offloaded_layers() - 1};
  EXPECT_THAT(error_of(ErrorKind::device, [&] { plan(15.5, too_few); }), HasSubstr("raise `offload_layers`"));
}

TEST(MemoryPlanTest, OffloadedLayersCountAsTheirBytes) {
  const MemoryPlan three = plan(80, {.quantize = kInt4, .offload_layers = 3});
  EXPECT_EQ(three.offloaded_layers(), 3);
  EXPECT_EQ(three.weights.device_bytes(three.offloading), three.weights.bytes - three.weights.last_experts(3));
  EXPECT_EQ(three.offloading.layers, 24) << "each lacks an eighth";
}

TEST(MemoryPlanTest, LittleHostRamGathersTheOffloadedExpertsInFewerLayers) {
  for (const double host_gigabytes : {4.0, 9.0}) {
    const MemoryPlan small = plan(15.5, {.quantize = kInt4}, true, host_gigabytes);
    EXPECT_LE(small.weights.host_bytes(small.offloading), host_gigabytes * 1e9);
    int lacking = 0;
    for (int layer = 0; layer < 30; ++layer) lacking += std::min(small.offloading.experts_of(layer, 30), 128);
    EXPECT_EQ(lacking, small.offloading.experts);
  }
}

TEST(MemoryPlanTest, TheContextSuitsAnOnlyRequest) {
  const auto plan_for = [](double free_gigabytes, RequestSize request) {
    return plan(free_gigabytes, {.quantize = kInt4}, true, 32, request);
  };
  EXPECT_EQ(plan_for(80, {100, 28}).context_tokens, 128 + 256);
  EXPECT_EQ(plan_for(80, {100, INT_MAX}).context_tokens, 262144);
  EXPECT_EQ(plan_for(80, {100}).context_tokens, 262144);
  EXPECT_EQ(plan_for(15.5, {50001}).context_tokens, 50001 + 2048);
  EXPECT_LT(plan_for(15.5, {100, 28}).offloading.experts, plan_for(15.5, {100}).offloading.experts);
}

TEST(MemoryPlanTest, NoLayerOfTheCacheExceedsTheLargestBuffer) {
  Machine machine{.device = {"card", 64, 2048, true}, .device_bytes = 80'000'000'000, .costs = cuda::memory_costs(0)};
  EngineOptions options{.quantize = kInt4, .parallel = 8};
  EXPECT_EQ(plan_on(machine, options).context_tokens, 262144);
  machine.costs.largest_buffer_bytes = 1'000'000'000;
  const MemoryPlan limited = plan_on(machine, options);
  EXPECT_GT(limited.context_tokens, 100'000);
  EXPECT_LE(area(limited.capacity.pages[kGlobalPool] * kPageTokens, 2 * 512) * sizeof(Bf16), 1'000'000'000);
  EXPECT_EQ(limited.offloading.experts, 0);
  options.context_tokens = 262144;
  EXPECT_THAT(error_of(ErrorKind::device, [&] { plan_on(machine, options); }),
              HasSubstr("allocates at most 1.0 at once"));
}

TEST(MemoryPlanTest, LeavesAGigabyteOfACardThatOthersUse) {
  constexpr std::size_t kTenth = 100'000'000;
  const MemoryCosts costs = cuda::memory_costs(0);
  const MemoryUse alone{.free_bytes = 200 * kTenth, .peak_bytes = 4 * kTenth};
  const MemoryUse with_others{.free_bytes = 200 * kTenth, .peak_bytes = 30 * kTenth};
  const DeviceTraits headless{.is_card = true};
  const DeviceTraits desktop{.is_card = true, .drives_display = true};
  EXPECT_EQ(usable_bytes(headless, alone, costs, {}, kTenth), 200 * kTenth);
  EXPECT_EQ(usable_bytes(headless, with_others, costs, {}, kTenth), 190 * kTenth);
  EXPECT_EQ(usable_bytes(desktop, alone, costs, {}, kTenth), 190 * kTenth);
  EXPECT_EQ(usable_bytes(desktop, alone, costs, 240 * kTenth, kTenth), 200 * kTenth);
  EXPECT_EQ(usable_bytes(desktop, alone, costs, 100 * kTenth, kTenth), 96 * kTenth);
  EXPECT_EQ(usable_bytes({}, with_others, costs, {}, kTenth), 200 * kTenth) << "a CPU";
}

constexpr std::size_t kGigabyte = 1'000'000'000;

DeviceTraits unified_gpu() {
  return {.name = "GB10", .row_granule = 64, .prompt_chunk = 2048, .is_card = true, .shares_host_memory = true};
}

TEST(MemoryPlanTest, OnUnifiedMemoryThePageCacheIsFree) {
  // A download has filled the page cache.
  const cuda::MemoryInfo info{.free_bytes = 3 * kGigabyte, .total_bytes = 128 * kGigabyte};
  const MemoryUse unified = cuda::memory_use(unified_gpu(), info, 120 * kGigabyte);
  EXPECT_EQ(unified.free_bytes, 120 * kGigabyte);
  EXPECT_EQ(unified.peak_bytes, 8 * kGigabyte);
  EXPECT_EQ(cuda::memory_use({.is_card = true}, info, 120 * kGigabyte).free_bytes, 3 * kGigabyte);
}

TEST(MemoryPlanTest, UnifiedMemoryLeavesSomeRamToTheHost) {
  const auto usable = [](std::size_t device_gigabytes, std::size_t host_gigabytes,
                         std::optional<std::size_t> cap = {}) {
    const MemoryUse memory{.free_bytes = device_gigabytes * kGigabyte, .peak_bytes = 0};
    return usable_bytes(unified_gpu(), memory, {}, cap, host_gigabytes * kGigabyte);
  };
  EXPECT_EQ(usable(120, 120), 108 * kGigabyte);
  EXPECT_EQ(usable(120, 5), 4 * kGigabyte) << "under a cgroup's limit";
  EXPECT_EQ(usable(64, 120), 64 * kGigabyte) << "the driver grants only half of the RAM";
  EXPECT_EQ(usable(120, 0), 0);
  EXPECT_EQ(usable(120, 120, 118 * kGigabyte), 118 * kGigabyte);
  EXPECT_EQ(usable(120, 50, 118 * kGigabyte), 50 * kGigabyte);
}

TEST(MemoryPlanTest, UnifiedMemoryIsNeverCountedTwiceByOffloading) {
  const auto machine_with = [](std::size_t gigabytes) {
    return Machine{.device = unified_gpu(),
                   .device_bytes = gigabytes * kGigabyte,
                   .host_bytes = gigabytes * kGigabyte,
                   .costs = cuda::memory_costs(0)};
  };
  EXPECT_EQ(plan_on(machine_with(108), {}).context_tokens, 262144);
  // A card of this size, beside as much RAM, would offload.
  EXPECT_THAT(error_of(ErrorKind::device, [&] { plan_on(machine_with(16), {.quantize = kInt4}); }),
              HasSubstr("16.0 GB are free"));
  EXPECT_THAT(error_of(ErrorKind::invalid, [&] { plan_on(machine_with(108), {.offload_layers = 1}); }),
              HasSubstr("shares the host's RAM"));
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
