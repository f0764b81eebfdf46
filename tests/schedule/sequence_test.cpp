#include "schedule/sequence.h"

#include <gmock/gmock.h>

#include "image/picture.h"

namespace fresco::test {
namespace {

using testing::ElementsAre;

class SequenceTest : public testing::Test {
 protected:
  static Segment next(Sequence& sequence, int chunk = 100) {
    Batch batch;
    sequence.schedule(batch, chunk);
    sequence.pass_ran();
    return batch.segments().front();
  }

  PerPool<PagePool> pools_{PagePool(pages_spanning(100 + 256)), PagePool(100)};
  SequencePlan plan_{.max_tokens = 300,
                     .max_steps = 4,
                     .min_canvas_length = 64,
                     .max_canvas_length = 256,
                     .t_min = 0.4F,
                     .t_max = 0.8F,
                     .vocabulary = 1000,
                     .window = 100};
};

TEST_F(SequenceTest, PrefillsThenStepsThenCommits) {
  Sequence sequence({Tokens(130)}, plan_, 0, pools_);
  const auto place = [&] {
    const Segment segment = next(sequence);
    return std::tuple(segment.kind, segment.position, segment.length);
  };
  EXPECT_EQ(place(), std::tuple(SegmentKind::prompt, 0, 100));
  EXPECT_EQ(place(), std::tuple(SegmentKind::prompt, 100, 30));
  EXPECT_EQ(place(), std::tuple(SegmentKind::canvas, 130, 256));
  EXPECT_EQ(place(), std::tuple(SegmentKind::canvas, 130, 256));
  sequence.commit(Tokens(256));
  EXPECT_EQ(place(), std::tuple(SegmentKind::prompt, 130, 100));
  EXPECT_EQ(place(), std::tuple(SegmentKind::prompt, 230, 100));
  Batch batch;
  sequence.schedule(batch, 100);
  ASSERT_EQ(batch.segments().size(), 2) << "the commit's last rows share a pass with the next block's first step";
  EXPECT_EQ(batch.segments()[1].position, 386);
  EXPECT_EQ(place(), std::tuple(SegmentKind::canvas, 386, 64)) << "44 tokens are left, and 64 is the least";
}

TEST_F(SequenceTest, IfSchedulingThrowsNoSequenceHasAdvanced) {
  plan_.max_canvas_length = 64;
  PerPool<PagePool> no_pages{PagePool(0), PagePool(0)};
  Sequence before({Tokens(10)}, plan_, 0, pools_);
  Sequence failing({Tokens(10)}, plan_, 1, no_pages);
  Sequence after({Tokens(130)}, plan_, 2, pools_);
  next(before);
  next(after);
  const std::array all{&before, &failing, &after};
  EXPECT_THROW(schedule_pass(all, 100, 100), std::logic_error);
  std::ranges::for_each(all, &Sequence::pass_failed);
  EXPECT_EQ(before.steps_left(), plan_.max_steps);
  EXPECT_EQ(failing.cached_tokens(), 0);
  EXPECT_EQ(after.cached_tokens(), 100);
}

TEST_F(SequenceTest, NoChunkCutsAPicture) {
  const auto picture = std::make_shared<Picture>();
  Sequence sequence({Tokens(250), {{5, 20, picture}, {90, 100, picture}, {192, 50, picture}}}, plan_, 0, pools_);
  const auto chunk = [&] {
    Batch batch;
    sequence.schedule(batch, 100);
    std::string layout;
    for (const Segment& segment : batch.segments()) {
      layout += (segment.kind == SegmentKind::image ? " image " : " text ") + std::to_string(segment.position);
    }
    return layout + ", pictures " + std::to_string(batch.pictures().size());
  };
  EXPECT_EQ(chunk(), " text 0 image 5 text 25, pictures 1");
  EXPECT_EQ(chunk(), " image 90, pictures 1");
  EXPECT_EQ(chunk(), " text 190 image 192 text 242, pictures 1");
}

TEST_F(SequenceTest, TheScheduleCoolsStepByStep) {
  Sequence sequence({Tokens(1)}, plan_, 0, pools_);
  next(sequence);
  std::vector<float> schedule;
  while (sequence.steps_left() > 0) schedule.push_back(next(sequence).denoising.schedule);
  EXPECT_THAT(schedule, testing::Pointwise(testing::FloatEq(), {0.8F, 0.7F, 0.6F, 0.5F}));
}

TEST_F(SequenceTest, TheLastAllowedStepDrawsNoNoise) {
  Sequence sequence({Tokens(1)}, plan_, 0, pools_);
  next(sequence);
  const auto block_of = [&](int steps) {
    const int first_step_draw = next(sequence).denoising.draw;
    for (int step = 1; step < steps; ++step) next(sequence);
    sequence.restart_block(BlockRestart::as_wide);
    return first_step_draw - 1;
  };
  const std::vector starts{block_of(2), block_of(4), block_of(1)};
  EXPECT_THAT(starts, ElementsAre(0, 2 + 1, 3 + 4));
}

TEST_F(SequenceTest, SlidingPagesAreReusedAndAllAreGivenBack) {
  const int sliding_pages = pools_[kSlidingPool].unused_pages();
  {
    Sequence sequence({Tokens(5000)}, plan_, 0, pools_);
    while (next(sequence, 251).kind == SegmentKind::prompt) {
    }
    EXPECT_EQ(pools_[kGlobalPool].unused_pages(), 100 - ceil_div(5000, kPageTokens));
  }
  EXPECT_EQ(pools_[kSlidingPool].unused_pages(), sliding_pages);
  EXPECT_EQ(pools_[kGlobalPool].unused_pages(), 100);
}

TEST_F(SequenceTest, ThePagesOfAutoregressiveStepsAreNeverShared) {
  PerPool<PagePool> pools{PagePool(100), PagePool(100)};
  plan_.shares_prefix = true;
  plan_.autoregressive = true;
  Sequence writing({Tokens(kPageTokens + 10)}, plan_, 0, pools);
  while (writing.cached_tokens() < 4 * kPageTokens) {
    const Segment segment = next(writing);
    writing.publish_pages();
    if (segment.kind == SegmentKind::token) writing.commit(Tokens(1));
  }
  Sequence reading({Tokens(area(4, kPageTokens))}, plan_, 1, pools);
  next(reading);
  EXPECT_EQ(reading.reused_tokens(), kPageTokens);
}

TEST_F(SequenceTest, CommitsThatCoincideShareAPassAndAPromptKeepsToItsChunk) {
  PerPool<PagePool> pools{PagePool(100), PagePool(100)};
  Sequence reading({Tokens(1000)}, plan_, 0, pools);
  Sequence first({Tokens(1)}, plan_, 1, pools);
  Sequence second({Tokens(1)}, plan_, 2, pools);
  for (Sequence* writing : {&first, &second}) {
    next(*writing);
    writing->commit(Tokens(256));
  }
  const std::array all{&reading, &first, &second};
  EXPECT_EQ(schedule_pass(all, 512, 100).segments().size(), 4);
  EXPECT_FALSE(first.has_uncached_tokens() || second.has_uncached_tokens());
  std::ranges::for_each(all, &Sequence::pass_ran);
  schedule_pass(all, 512, 100);
  EXPECT_EQ(reading.cached_tokens(), 100);
}

TEST_F(SequenceTest, ALongPromptHoldsUpNoReply) {
  PerPool<PagePool> pools{PagePool(100), PagePool(100)};
  Sequence reading({Tokens(1000)}, plan_, 0, pools);
  Sequence later({Tokens(10)}, plan_, 1, pools);
  Sequence writing({Tokens(1)}, plan_, 2, pools);
  next(writing);
  writing.commit(Tokens(60));
  std::vector<std::pair<SegmentKind, int>> work;
  const Batch batch = schedule_pass(std::array{&reading, &later, &writing}, 100, 100);
  for (const Segment& segment : batch.segments()) work.emplace_back(segment.kind, segment.length);
  using enum SegmentKind;
  EXPECT_THAT(work, ElementsAre(std::pair(prompt, 60), std::pair(canvas, 240), std::pair(prompt, 40)));
}

}  // namespace
}  // namespace fresco::test
