#include "runtime/ranks.h"

#include <future>
#include <regex>

#include "backend/cpu/cpu_backend.h"
#include "checkpoint/synthetic.h"
#include "engine/batcher.h"
#include "runtime/runner.h"
#include "support/backend_fixture.h"
#include "support/files.h"
#include "support/statistics.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

TEST(RanksTest, EachHoldsItsShareAndWhatIsCopied) {
  const Config config = synthetic_config(30);
  const SyntheticTensors tensors;
  const QuantisedTensors fp8(tensors, Recipe::of(Quantization::fp8, true));
  const auto whole = static_cast<double>(measure_weights(config, fp8).bytes);
  for (const int ranks : {2, 4, 8}) {
    const Footprint first = measure_weights(config, fp8, {0, ranks});
    EXPECT_LT(first.copied_bytes, 1.7e9) << "the embedding is most of it";
    EXPECT_NEAR(static_cast<double>(first.bytes - first.copied_bytes),
                (whole - static_cast<double>(first.copied_bytes)) / ranks, 3e7);
    for (int rank = 1; rank < ranks; ++rank) EXPECT_LE(measure_weights(config, fp8, {rank, ranks}).bytes, first.bytes);
  }
  EXPECT_THAT(error_of(ErrorKind::invalid, [&] { measure_weights(config, fp8, {0, 3}); }),
              HasSubstr("give 1, 2, 4, 8, 16"));
}

class RanksOnDevice : public OnEachBackend {
 protected:
  void SetUp() override {
    if (device() == "vulkan") GTEST_SKIP() << "Vulkan runs a single rank";
    OnEachBackend::SetUp();
  }
};
FRESCO_ON_EACH_BACKEND(RanksOnDevice);

TEST_P(RanksOnDevice, EveryRankGetsTheSumOfAllShares) {
  constexpr int kRanks = 3;
  constexpr int kRows = 5;
  constexpr int kWidth = 384;
  constexpr int kCount = kRows * kWidth;
  // Each row chooses each expert, and each rank holds one. What it does not hold is NaN.
  const Floats values = random(area(kRanks, kCount));
  const Floats results = random(area(kRanks, kCount));
  std::vector<Choice> choices(area(kRows, kRanks));
  Floats sums(kCount);
  Floats mixtures(kCount);
  for (int i = 0; i < kRows * kRanks; ++i) choices[i] = {i % kRanks, 0.25F * static_cast<float>(i % 4)};
  for (int i = 0; i < kRanks * kCount; ++i) {
    sums[i % kCount] += values[i];
    mixtures[i / kWidth / kRanks * kWidth + i % kWidth] += results[i] * choices[i / kWidth].weight;
  }
  const Backends backends = open_backends(here({.tensor_parallel = kRanks}));
  const auto run_rank = [&](int rank) {
    Backend& backend = *backends[rank];
    std::vector<Bf16> own(results.size());
    for (int i = 0; i < kRanks * kCount; ++i) own[i] = to_bf16(i / kWidth % kRanks == rank ? results[i] : NAN);
    std::vector<Bf16> share(kCount);
    std::ranges::transform(row_of(values, rank, kCount), share.begin(), to_bf16);
    const auto sum = backend.copy_in(share);
    const auto out = backend.copy_in(own);
    const auto chosen = backend.copy_in(choices);
    const auto mixture = backend.allocate<Bf16>(kCount);
    const Experts experts{.routing = {kRanks, chosen.get()}, .experts = 1, .out = out.get(), .first_expert = rank};
    backend.run(BatchShape{}, [&] { backend.all_reduce({kRows, kWidth, sum.get(), &experts, mixture.get()}); });
    const auto widened = [&](const Buffer<Bf16>& buffer) {
      Floats floats(kCount);
      std::ranges::transform(backend.copy_out(buffer.get(), kCount), floats.begin(), to_float);
      return floats;
    };
    return std::pair(widened(sum), widened(mixture));
  };
  std::array others{std::async(std::launch::async, run_rank, 1), std::async(std::launch::async, run_rank, 2)};
  const auto first = run_rank(0);
  EXPECT_TRUE(is_close(first.first, sums, kBf16Tolerance));
  EXPECT_TRUE(is_close(first.second, mixtures, 2 * kBf16Tolerance));
  for (auto& other : others) EXPECT_EQ(other.get(), first);
}

TEST_P(RanksOnDevice, ARankThatGivesUpEndsTheOthersWait) {
  const Backends backends = open_backends(here({.tensor_parallel = 2}));
  const auto values = backends[0]->allocate<Bf16>(128);
  auto waiting = std::async(std::launch::async, [&] {
    backends[0]->run(BatchShape{}, [&] { backends[0]->all_reduce({1, 128, values.get()}); });
  });
  backends[1]->abandon_ranks();
  EXPECT_THAT(error_of(ErrorKind::device, [&] { waiting.get(); }), HasSubstr("another rank has failed"));
  EXPECT_TRUE(backends[0]->lost());
}

TEST_P(RanksOnDevice, ShardsOfEveryEncodingGiveTheWholeModelsLogits) {
  using enum Quantization;
  const auto first_logits = [](Quantization quantization, int ranks) {
    Engine engine(kDemoModel, here({.quantize = quantization, .tensor_parallel = ranks}));
    Stream stream = engine.submit({.prompt = "Hello!", .drafts = true, .sampling = {.max_tokens = 64, .seed = 1}});
    while (const std::optional<Event> event = stream.next(std::chrono::minutes(1))) {
      if (const auto* draft = std::get_if<Draft>(&*event)) return draft->top_logit;
    }
    return Floats();
  };
  // A card rounds each rank's activations to FP8 on a scale of their own.
  const double bound = device() == "cpu" ? 0.02 : 0.07;
  for (const Quantization quantization : {fp8, int8, int4, nvfp4, int3}) {
    EXPECT_LT(median_gap(first_logits(quantization, 4), first_logits(quantization, 1)), bound);
  }
}

/// The top logits of the probe model's first step, after a prompt that begins at `first_token`.
Floats first_step(Backends backends, const EngineOptions& options, int first_token) {
  const Config config = config_in(kProbeModel);
  Runner runner(std::move(backends), config, *open_checkpoint(kProbeModel), options);
  Tokens prompt(100);
  for (int i = 0; i < std::ssize(prompt); ++i)
    prompt[i] = static_cast<Token>(scramble(first_token + i) % config.vocabulary);
  const SequencePlan plan = plan_sequence({.temperature = 0, .seed = 1, .max_canvas_length = 48}, config, 48);
  Sequence sequence({prompt}, plan, 0, runner.pools());
  std::optional<Step> step;
  while (!step) step = runner.advance(std::array{&sequence}).front();
  Floats logits;
  for (const CanvasRow& row : step->rows) logits.push_back(row.top_logit);
  return logits;
}

// This is the only test that runs NCCL on a machine with one card.
TEST(RanksTest, ALoneRankThatSumsThroughNcclTakesTheUsualStep) {
  const EngineOptions options{.device = "cuda", .context_tokens = 512};
  Backends through_nccl;
  try {
    through_nccl = open_backends(options, RanksOpened::first_card_alone);
  } catch (const Error& error) {
    if (!std::regex_search(error.what(), std::regex("finds no card|has no CUDA|need NCCL"))) throw;
    GTEST_SKIP() << error.what();
  }
  ASSERT_EQ(through_nccl.front()->traits().ranks_here, 1) << "it would not call all_reduce";
  const Floats summed = first_step(std::move(through_nccl), options, 0);
  const Floats plain = first_step(open_backends(options), options, 0);
  ASSERT_EQ(summed.size(), plain.size());

  // The all-reduce rounds each branch to bf16. Another prompt shows that the bound can tell steps apart.
  constexpr float kBound = 0.075F;
  EXPECT_LT(median_gap(summed, plain), kBound);
  EXPECT_GT(median_gap(summed, first_step(open_backends(options), options, 1000)), 2 * kBound);
}

class FailingBackend final : public CpuBackend {
 public:
  using CpuBackend::CpuBackend;
  void route(const Route& /*op*/) override { throw Error(ErrorKind::device, "it fell off the bus"); }
};

TEST(RanksTest, WhenOneFailsNoneWaitsAndTheEngineHasFailed) {
  const auto group = std::make_shared<RankGroup>(2);
  Backends backends;
  backends.push_back(std::make_unique<CpuBackend>(1, group, 0));
  backends.push_back(std::make_unique<FailingBackend>(1, group, 1));
  const Config config = config_in(kDemoModel);
  Runner runner(std::move(backends), config, *open_checkpoint(kDemoModel), {.tensor_parallel = 2});
  const Admission admission(demo_tokenizer(), config, {});
  Batcher batcher(runner, demo_tokenizer(), admission.lexicon());
  const auto channel = std::make_shared<Channel>();
  batcher.start({std::make_shared<Job>(admission.admit({.prompt = "Hello!"}, 512)), 0, channel});
  batcher.advance();
  channel->receive({});
  EXPECT_EQ(error_of(ErrorKind::device, [&] { channel->receive({}); }), "it fell off the bus");
  EXPECT_TRUE(batcher.failed());
}

TEST(RanksTest, ListsOfCardsAreCheckedBeforeAnythingIsLoaded) {
  const auto refusal = [](const char* device, int ranks, ErrorKind kind = ErrorKind::invalid) {
    return error_of(kind, [&] { Engine("missing", {.device = device, .tensor_parallel = ranks}); });
  };
  EXPECT_THAT(refusal("cuda:0,1", 1), HasSubstr("set it to 2"));
  EXPECT_THAT(refusal("cuda:1", 2), HasSubstr("name a card for each rank"));
  EXPECT_THAT(refusal("vulkan", 2), HasSubstr("Vulkan runs a single rank"));
  EXPECT_THAT(refusal("cuda:0,0,1,1", 4), HasSubstr("repeats a card"));
  for (const char* device :
       {"cuda:", "cuda:0,", "cuda:0,,1", "cuda:0,-1", "cuda:0,cuda:1", "cpu,cpu", "vulkan:", "vulkan:0,1", "vulkan0"})
    EXPECT_THAT(refusal(device, 2), HasSubstr("is unknown"));
  EXPECT_THAT(refusal("cuda:0,999", 2, ErrorKind::device), testing::ContainsRegex("no card|no CUDA"));
}

}  // namespace
}  // namespace fresco::test
