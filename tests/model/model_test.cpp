// The wiring's results are checked against transformers by the parity tests. Here: how work is batched is invisible.
#include "model/model.h"

#include <algorithm>

#include "checkpoint/checkpoint.h"
#include "engine/admission.h"
#include "schedule/sequence.h"
#include "support/backend_fixture.h"
#include "support/files.h"
#include "support/statistics.h"

namespace fresco::test {
namespace {

class ModelTest : public ModelOnEachBackend {
 protected:
  void SetUp() override {
    ModelOnEachBackend::SetUp();
    if (IsSkipped()) return;
    model_ =
        std::make_unique<Model>(*backend_, config_, load_weights(*backend_, config_, *open_checkpoint(kProbeModel)),
                                Capacity{.prompt_rows = 256, .slots = 2, .pages = {kPages, kPages}});
  }

  Sequence start(int prompt_tokens, int canvas, int slot) {
    Tokens prompt(prompt_tokens);
    for (int i = 0; i < prompt_tokens; ++i) prompt[i] = static_cast<Token>(scramble(i) % config_.vocabulary);
    return {{prompt},
            plan_sequence({.temperature = 0, .seed = 1, .max_canvas_length = canvas}, config_, 1000),
            slot,
            pools_};
  }

  /// Runs one pass of these sequences, and gives the top logits of the last, if that took a step.
  Floats pass(std::initializer_list<Sequence*> sequences, int chunk = 128) {
    Batch batch;
    for (Sequence* sequence : sequences) sequence->schedule(batch, chunk);
    model_->forward(batch);
    std::ranges::for_each(sequences, &Sequence::publish_pages);
    std::ranges::for_each(sequences, &Sequence::pass_ran);
    Floats logits;
    if (const Segment& last = batch.segments().back(); last.kind == SegmentKind::canvas) {
      for (const CanvasRow& row : model_->result(last).rows) logits.push_back(row.top_logit);
    }
    return logits;
  }

  Floats first_step(Sequence sequence, int chunk) {
    while (sequence.has_uncached_tokens()) pass({&sequence}, chunk);
    return pass({&sequence});
  }

 private:
  static constexpr int kPages = 16;
  Config config_ = config_in(kProbeModel);
  PerPool<PagePool> pools_{PagePool(kPages), PagePool(kPages)};
  std::unique_ptr<Model> model_;
};
FRESCO_ON_EACH_BACKEND(ModelTest);

TEST_P(ModelTest, ChunksOfAnySizeFillTheSameCache) {
  const Floats whole = first_step(start(200, 24, 0), 256);
  for (const int chunk : {1, 7, 64}) EXPECT_EQ(first_step(start(200, 24, 0), chunk), whole) << chunk;
  EXPECT_GT(median_gap(first_step(start(199, 24, 0), 256), whole), 0.1);
}

TEST_P(ModelTest, ACanvasIsUnmovedByItsNeighbours) {
  std::vector<Floats> alone;
  {
    Sequence sequence = start(40, 21, 1);
    pass({&sequence});
    alone = {pass({&sequence}), pass({&sequence})};
  }
  Sequence sequence = start(40, 21, 1);
  Sequence neighbour = start(150, 70, 0);
  pass({&neighbour, &sequence});
  EXPECT_EQ(pass({&neighbour, &sequence}), alone[0]) << "beside a prompt";
  EXPECT_EQ(pass({&neighbour, &sequence}), alone[1]) << "beside a canvas at another step";
}

}  // namespace
}  // namespace fresco::test
