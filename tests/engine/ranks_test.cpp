#include "engine/ranks.h"

#include "backend/cpu/cpu_backend.h"
#include "checkpoint/synthetic.h"
#include "engine/batcher.h"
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

TEST(RanksTest, ShardsOfEveryEncodingGiveTheWholeModelsLogits) {
  using enum Quantization;
  const auto first_logits = [](Quantization quantization, int ranks) {
    Engine engine(kDemoModel, {.device = "cpu", .quantize = quantization, .tensor_parallel = ranks});
    Stream stream = engine.submit({.prompt = "Hello!", .drafts = true, .sampling = {.max_tokens = 64, .seed = 1}});
    while (const std::optional<Event> event = stream.next(std::chrono::minutes(1))) {
      if (const auto* draft = std::get_if<Draft>(&*event)) return draft->top_logit;
    }
    return Floats();
  };
  for (const Quantization quantization : {fp8, int8, int4, nvfp4, int3}) {
    EXPECT_LT(median_gap(first_logits(quantization, 4), first_logits(quantization, 1)), 0.02);
  }
}

class FailingBackend final : public CpuBackend {
 public:
  using CpuBackend::CpuBackend;
  void route(const Route& /*op*/) override { throw Error(ErrorKind::device, "it fell off the bus"); }
};

TEST(RanksTest, WhenOneFailsNoneWaitsAndTheEngineHasFailed) {
  const auto team = std::make_shared<cpu::Team>(2);
  Backends backends;
  backends.push_back(std::make_unique<CpuBackend>(1, team, 0));
  backends.push_back(std::make_unique<FailingBackend>(1, team, 1));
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

TEST(RanksTest, CardsAreRefusedBeforeAnythingIsLoaded) {
  EXPECT_THAT(error_of(ErrorKind::invalid, [] { Engine("missing", {.device = "cuda:0,1", .tensor_parallel = 2}); }),
              HasSubstr("cannot split a model over cards"));
}

}  // namespace
}  // namespace fresco::test
