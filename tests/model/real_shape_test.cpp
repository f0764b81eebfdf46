// At the real model's sizes a card takes kernels, tiles and splits that no small checkpoint reaches. A reply must be
// the same to the bit there too, however its passes are put together.
#include <list>

#include "checkpoint/quantised.h"
#include "checkpoint/synthetic.h"
#include "engine/admission.h"
#include "model/model.h"
#include "runtime/devices.h"
#include "schedule/sequence.h"
#include "support/backend_fixture.h"

namespace fresco::test {
namespace {

constexpr int kRequests = 20;
constexpr int kSlots = 16;
constexpr int kPromptRows = 2048;
constexpr int kPages = 2048;

/// The tokens that a request drew and each of its top logits, over two blocks of two steps.
struct Trace {
  Tokens tokens;
  Floats logits;

  bool operator==(const Trace&) const = default;
};

struct Serving {
  int slots = 1;
  int chunk = kPromptRows;
  bool prefix_cache = false;
};

class RealShape : public OnEachBackend {
 protected:
  void check(Quantization quantization) {
    if (runs_on_cpu()) GTEST_SKIP() << "a step would take seconds";
    const SyntheticTensors random;
    const QuantisedTensors tensors(random, Recipe::of(quantization, backend_->traits().has_fp8));
    const Capacity capacity{.prompt_rows = kPromptRows, .slots = kSlots, .pages = {kPages, kPages}};
    constexpr std::size_t kBesideWeights = 12ULL << 30U;
    if (backend_->memory().free_bytes < measure_weights(config_, tensors).bytes + kBesideWeights)
      GTEST_SKIP() << "the card is too small";
    std::optional<Model> model(std::in_place, *backend_, config_, load_weights(*backend_, config_, tensors), capacity);

    const std::vector<Trace> cold = serve(*model, {.prefix_cache = true});
    EXPECT_EQ(reused_tokens_, 0);
    EXPECT_FALSE(cold[0] == cold[1]);
    const auto same_as_cold = [&](const Serving& serving) {
      const std::vector<Trace> traces = serve(*model, serving);
      return std::transform_reduce(traces.begin(), traces.end(), cold.begin(), 0, std::plus{}, std::equal_to{});
    };
    EXPECT_EQ(same_as_cold({.prefix_cache = true}), kRequests) << "cached";
    EXPECT_GT(reused_tokens_, kRequests * 1000);
    EXPECT_EQ(same_as_cold({.chunk = 333}), kRequests) << "at another chunk";
    EXPECT_EQ(same_as_cold({.slots = kSlots}), kRequests) << "among 15 others";
    if (quantization != Quantization::int4) return;

    // A backend's graphs belong to one model.
    model.reset();
    backend_ = std::move(open_backends(here()).front());
    model.emplace(*backend_, config_, load_weights(*backend_, config_, tensors, {}, {.experts = 300, .layers = 6}),
                  capacity);
    EXPECT_EQ(same_as_cold({}), kRequests) << "with offloaded experts";
    EXPECT_GT(backend_->fetched_bytes(), 0);
  }

 private:
  struct Running {
    Running(int index, const Tokens& prompt, const SequencePlan& plan, int slot, PerPool<PagePool>& pools)
        : request(index), sequence({prompt}, plan, slot, pools) {}

    int request;
    Sequence sequence;
    int steps = 0;
  };

  /// The prompts have 100 to 4,223 tokens. Some canvases are short, some cold, and some requests autoregressive.
  void start(std::list<Running>& running, int request, int slot, bool prefix_cache) {
    Tokens prompt(100 + 217 * request);
    for (int i = 0; i < std::ssize(prompt); ++i)
      prompt[i] = static_cast<Token>(scramble(scramble(request) + i) % config_.vocabulary);
    Sampling sampling{
        .temperature = request % 6 == 1 ? 0.1F : 1, .seed = request, .max_canvas_length = request % 4 == 3 ? 70 : 256};
    if (request % 10 == 4) sampling = {.mode = Mode::autoregressive};
    SequencePlan plan = plan_sequence(sampling, config_, 1000);
    plan.shares_prefix = prefix_cache;
    running.emplace_back(request, prompt, plan, slot, pools_);
  }

  static void record_step(Model& model, const Segment& segment, int token_index, Running& running, Trace& trace) {
    running.steps += 1;
    Tokens drawn;
    if (segment.kind == SegmentKind::token) {
      const std::span logits = model.next_logits(token_index);
      drawn.push_back(static_cast<Token>(std::ranges::max_element(logits) - logits.begin()));
      trace.logits.push_back(logits[drawn.back()]);
    } else {
      for (const CanvasRow& row : model.result(segment).rows) {
        drawn.push_back(row.sample);
        trace.logits.push_back(row.top_logit);
      }
    }
    std::ranges::copy(drawn, std::back_inserter(trace.tokens));
    if (segment.kind == SegmentKind::token || running.steps % 2 == 0) running.sequence.commit(drawn);
  }

  std::vector<Trace> serve(Model& model, const Serving& serving) {
    constexpr int kSteps = 4;
    std::vector<Trace> traces(kRequests);
    std::list<Running> running;
    const auto in_slot = [&](int slot) {
      return std::ranges::find(running, slot, [](const Running& each) { return each.sequence.slot(); });
    };
    reused_tokens_ = 0;
    for (int next = 0; next < kRequests || !running.empty();) {
      for (int slot = 0; slot < serving.slots && next < kRequests; ++slot) {
        if (in_slot(slot) == running.end()) start(running, next++, slot, serving.prefix_cache);
      }
      std::vector<Sequence*> sequences;
      for (Running& each : running) sequences.push_back(&each.sequence);
      const Batch batch = schedule_pass(sequences, kPromptRows, serving.chunk);
      model.forward(batch);
      std::ranges::for_each(sequences, &Sequence::publish_pages);
      std::ranges::for_each(sequences, &Sequence::pass_ran);

      int tokens = 0;
      for (const Segment& segment : batch.segments()) {
        if (segment.kind == SegmentKind::prompt) continue;
        const auto owner = in_slot(segment.slot);
        record_step(model, segment, tokens, *owner, traces[owner->request]);
        tokens += segment.kind == SegmentKind::token ? 1 : 0;
        if (owner->steps < kSteps) continue;
        reused_tokens_ += owner->sequence.reused_tokens();
        running.erase(owner);
      }
    }
    return traces;
  }

  Config config_ = synthetic_config(7);
  PerPool<PagePool> pools_{PagePool(kPages), PagePool(kPages)};
  int reused_tokens_ = 0;
};
FRESCO_ON_EACH_BACKEND(RealShape);

TEST_P(RealShape, RepliesRepeatInBf16) { check(Quantization::none); }
TEST_P(RealShape, RepliesRepeatInFp8) { check(Quantization::fp8); }
TEST_P(RealShape, RepliesRepeatInInt4) { check(Quantization::int4); }

}  // namespace
}  // namespace fresco::test
