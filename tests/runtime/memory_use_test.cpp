// Compares the memory plan with what a backend really allocates. The figures come from malloc or from the card's
// driver, not from fresco's own sums. Another process on the card would disturb them, so CTest runs these tests alone.
#include <fmt/format.h>

#ifdef __APPLE__
#include <malloc/malloc.h>
#else
#include <malloc.h>
#endif

#include <future>
#include <numeric>

#include "checkpoint/synthetic.h"
#include "runtime/runner.h"
#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

constexpr double kMebibyte = 1 << 20;

/// A model and its options.
struct Trial {
  Config config;
  EngineOptions options;
  std::vector<AdapterTensors> adapters;
};

/// What each stage added to the memory in use, in MiB.
struct Growth {
  MemoryPlan plan;
  double weights = 0;
  double buffers = 0;  ///< With the KV cache.
  double passes = 0;   ///< Scratch on a CPU, and on a card graphs and kernels' code.
};

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / kMebibyte; }

double heap_in_use() {
#ifdef __APPLE__
  return mebibytes(mstats().bytes_used);
#else
  const struct mallinfo heap = mallinfo();  // the glibc that fresco is built against has no mallinfo2
  const std::size_t in_arenas = static_cast<unsigned>(heap.uordblks);
  const std::size_t mapped = static_cast<unsigned>(heap.hblkhd);
  return mebibytes(in_arenas + mapped);
#endif
}

/// A sanitizer replaces malloc, and glibc then counts nothing.
bool heap_is_counted(Backend& backend) {
  const double before = heap_in_use();
  const Buffer<void> probe = backend.allocate_bytes(8U << 20U);
  return heap_in_use() - before > 4;
}

/// Runs the largest pass that the capacity allows: a canvas in every slot beside a whole prefill chunk.
void run_largest_pass(Model& model, const Capacity& capacity, bool on_card, int adapter) {
  const int canvas = model.config().canvas_length;
  // The results do not matter, so all segments use the same pages.
  std::vector<int> pages(ceil_div(std::max(capacity.prompt_rows, canvas), kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  ASSERT_LE(std::ssize(pages), std::ranges::min(capacity.pages));
  const PerPool<PageList> lists{{{0, pages}, {0, pages}}};
  Batch batch;
  // A card's head needs the most scratch when it is cold and keeps its logits, and a CPU's when no row is certain.
  const Denoising rule{.schedule = on_card ? 0.3F : 100};
  for (int slot = 0; slot < capacity.slots; ++slot) {
    batch.add({.kind = SegmentKind::canvas, .adapter = adapter, .slot = slot, .denoising = rule}, Tokens(canvas),
              lists);
  }
  batch.add({.kind = SegmentKind::prompt, .adapter = adapter}, Tokens(capacity.prompt_rows), lists);
  model.forward(batch);
}

void encode_largest_image(Model& model, const VisionConfig& vision) {
  constexpr int kTokensAcross = 35;
  static_assert(kImageBudgets.back() % kTokensAcross == 0);
  const int token_pixels = vision.pool_side * kPatchPixels;
  const int tokens_down = kImageBudgets.back() / kTokensAcross;
  model.encode_image(Picture::blank({kTokensAcross * token_pixels, tokens_down * token_pixels}));
}

Growth load_and_run(const Trial& trial) {
  Backends backends = open_backends(trial.options);
  const Backend& backend = *backends.front();
  const auto in_use = [&] { return backend.traits().is_card ? mebibytes(backend.memory().peak_bytes) : heap_in_use(); };

  const double at_start = in_use();
  double after_weights = 0;
  EngineOptions options = trial.options;
  options.on_load = [&](std::size_t loaded, std::size_t total) {
    if (loaded == total) after_weights = in_use();
  };
  Runner runner(std::move(backends), trial.config, SyntheticTensors(), options, {}, trial.adapters);
  const double after_buffers = in_use();
  run_largest_pass(runner.model(), runner.plan().capacity, backend.traits().is_card,
                   trial.adapters.empty() ? kNoAdapter : 0);
  if (trial.config.vision) encode_largest_image(runner.model(), *trial.config.vision);
  const double after_passes = in_use();
  return {runner.plan(), after_weights - at_start, after_buffers - after_weights, after_passes - after_buffers};
}

/// On a thread of its own, because the CPU's threads keep scratch from earlier work.
Growth measure(const Trial& trial) { return std::async(std::launch::async, load_and_run, std::cref(trial)).get(); }

/// Prints the figures, and expects `used` to lie from `planned - below` to `planned + above`.
void expect_near_plan(const char* part, double used, double planned, double below, double above) {
  fmt::print("{:<18} planned {:9.2f} MiB, used {:9.2f}, allowed {:.2f} to {:.2f}\n", part, planned, used,
             planned - below, planned + above);
  EXPECT_LE(used, planned + above) << "the plan is too small for the " << part;
  EXPECT_GE(used, planned - below) << "the plan is too large for the " << part;
}

class PlannedMemory : public ModelOnEachBackend {
 protected:
  void SetUp() override {
    ModelOnEachBackend::SetUp();
    if (IsSkipped()) return;
    if (!on_card() && !heap_is_counted(*backend_)) GTEST_SKIP() << "this build's malloc gives no statistics";
    backend_.reset();
  }

  static bool on_card() { return device() != "cpu"; }

  /// A sliding and a global layer. A card gets the real widths, so that the driver's rounding stays small beside the
  /// buffers. The CPU gets narrow ones, to be quick.
  static Trial two_layers(int vocabulary, EngineOptions options = {}) {
    Config config = synthetic_config(2);
    config.vocabulary = vocabulary;
    if (!on_card()) {
      config.hidden = 256;
      config.mlp_width = 192;
      config.expert_width = 64;
      config.experts = 16;
      config.heads = 2;
      config.sliding.kv_heads = 1;
      config.global.kv_heads = 1;
      options.threads = 2;
    }
    options.context_tokens = 8192;
    return {config, here(options)};
  }

  /// The planned scratch is a bound for all encodings and kernels. On a CPU, the trial must use at least this share of
  /// it.
  static void check(const Trial& trial, double least_scratch_share) {
    Growth growth = measure(trial);
    const MemoryPlan plan = growth.plan;
    const double total = growth.weights + growth.buffers + growth.passes;
    fmt::print("{:<18} planned {:9.2f} MiB, used {:9.2f}\n", "all", mebibytes(plan.device_bytes), total);
    EXPECT_LE(total, mebibytes(plan.device_bytes)) << "the backend's overhead is too small";

    // A card loads kernels' code once for a process, so only a second run shows the graphs alone.
    if (on_card()) growth = measure(trial);

    // A card's driver rounds each allocation up to 2 MiB, and serves small ones from shared blocks of that size. The
    // weights are one allocation, there are fewer than 32 large buffers, and the graphs take a few MiB.
    const double rounding = on_card() ? 16 : 0.25;
    const double buffer_rounding = on_card() ? 64 : 0.25;
    const double graphs = on_card() ? 32 : 0.25;
    // On Vulkan each matrix is a buffer of its own, and the backend's overhead pays for their rounding.
    const double weight_rounding = device() == "vulkan" ? buffer_rounding : rounding;
    expect_near_plan("weights", growth.weights, mebibytes(plan.weights.bytes), rounding, weight_rounding);
    // A card takes its scratch with the buffers, and its passes must then take no more.
    const double scratch_at_load = on_card() ? mebibytes(plan.scratch_bytes) : 0;
    expect_near_plan("cache and buffers", growth.buffers,
                     mebibytes(plan.cache_bytes + plan.buffer_bytes) + scratch_at_load, rounding, buffer_rounding);
    const double scratch = mebibytes(plan.scratch_bytes) - scratch_at_load;
    expect_near_plan("scratch", growth.passes, scratch, (1 - least_scratch_share) * scratch, graphs);
  }
};
FRESCO_ON_EACH_BACKEND(PlannedMemory);

TEST_P(PlannedMemory, MatchesWhenTheHeadNeedsTheMostScratch) {
  check(two_layers(on_card() ? 262144 : 16384, {.quantize = Quantization::fp8, .parallel = 2}), 0.9);
}

TEST_P(PlannedMemory, MatchesWhenTheLayersNeedTheMostScratch) { check(two_layers(1024), 0.75); }

TEST_P(PlannedMemory, MatchesWithAnAdapter) {
  Trial trial = two_layers(1024);
  trial.adapters = {synthetic_adapter(trial.config, on_card() ? kMaxLoraRank : 100)};
  check(trial, 0.75);
}

TEST_P(PlannedMemory, MatchesWhenTheVisionTowerNeedsTheMostScratch) {
  Trial trial = two_layers(1024);
  VisionConfig& vision = trial.config.vision.emplace(synthetic_vision_config());
  vision.layers = 1;
  if (!on_card()) {
    vision.hidden = 144;
    vision.heads = 2;
    vision.pool_side = 1;
  }
  check(trial, 0.9);
}

}  // namespace
}  // namespace fresco::test
