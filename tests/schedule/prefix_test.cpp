#include <gmock/gmock.h>

#include <list>
#include <random>

#include "backend/cpu/memory_costs.h"
#include "backend/rules.h"
#include "image/picture.h"
#include "runtime/memory_plan.h"
#include "schedule/sequence.h"
#include "support/files.h"

namespace fresco::test {
namespace {

Tokens counting(int count, Token first = 0) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens operator+(Tokens a, const Tokens& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

class PrefixTest : public testing::Test {
 protected:
  /// Reads the prompt and takes one step.
  int reused_by(Prompt prompt) {
    Sequence sequence(std::move(prompt), plan_, 0, pools_);
    while (sequence.steps_left() == plan_.max_steps) {
      schedule_pass(std::array{&sequence}, 256, 256);
      sequence.publish_pages();
      sequence.pass_ran();
    }
    return sequence.reused_tokens();
  }

  PerPool<PagePool> pools_{PagePool(24), PagePool(100)};
  SequencePlan plan_{.max_tokens = 64, .max_canvas_length = 64, .vocabulary = 9, .window = 200, .shares_prefix = true};
};

TEST_F(PrefixTest, AHitIsWholePagesOfTheSameStart) {
  EXPECT_EQ(reused_by({counting(300)}), 0);
  EXPECT_EQ(reused_by({counting(400)}), 256);
  EXPECT_EQ(reused_by({counting(384)}), 384);
  EXPECT_EQ(reused_by({counting(130) + counting(200, 5000)}), 128);
  EXPECT_EQ(reused_by({Tokens{7} + counting(399, 1)}), 0) << "later pages have the same tokens, but not the same past";
  plan_.shares_prefix = false;
  EXPECT_EQ(reused_by({counting(400)}), 0);
}

TEST_F(PrefixTest, AHitNeedsItsLastWindowAndLeavesOneForTheNext) {
  reused_by({counting(4000)});
  EXPECT_EQ(reused_by({counting(4100)}), 3968);
  EXPECT_LT(reused_by({counting(2000) + counting(2000, 5000)}), 1000);
  EXPECT_EQ(reused_by({counting(2000) + counting(2000, 9000)}), 1984);
}

TEST_F(PrefixTest, TheLeastRecentlyUsedGoesFirst) {
  const auto prompt = [](int name) { return Prompt{counting(256, 1000 * name)}; };
  for (const int name : {1, 2, 3, 4, 5, 1, 6, 7}) reused_by(prompt(name));
  EXPECT_EQ(reused_by(prompt(1)), 256);
  EXPECT_EQ(reused_by(prompt(2)), 0);
}

TEST_F(PrefixTest, PicturesCountAndAreNeverCut) {
  const auto with_picture = [](std::uint8_t digest, const Tokens& after) {
    return Prompt{counting(200) + after, {{100, 100, std::make_shared<Picture>(), {digest}}}};
  };
  reused_by(with_picture(1, counting(100)));
  EXPECT_EQ(reused_by(with_picture(1, counting(100))), 256);
  EXPECT_EQ(reused_by(with_picture(1, counting(100, 7))), 100);
  EXPECT_EQ(reused_by(with_picture(2, counting(100))), 64);
}

TEST_F(PrefixTest, ARunOfPicturesResumesAtTheLastOneUnlessItsPageIsInUse) {
  // Every edge of a page falls inside a picture.
  const auto with_pictures = [](int count) {
    Prompt prompt{counting(10 + 128 * count)};
    for (int i = 0; i < count; ++i) prompt.pictures.push_back({10 + 128 * i, 124, std::make_shared<Picture>()});
    return prompt;
  };
  reused_by(with_pictures(20));
  EXPECT_EQ(reused_by(with_pictures(21)), 10 + 128 * 19);
  EXPECT_EQ(reused_by(with_pictures(22)), 10 + 128 * 20);

  Sequence running(with_pictures(22), plan_, 1, pools_);
  schedule_pass(std::array{&running}, 256, 256);
  running.publish_pages();
  running.pass_ran();
  EXPECT_EQ(reused_by(with_pictures(23)), 0) << "all the pages that it could start in are being read";
}

TEST_F(PrefixTest, ThePageInWhichALastPictureStartsOutlastsOtherPages) {
  plan_.window = 16;
  const auto ending_in_a_picture = [](int length) {
    return Prompt{counting(length), {{3010, 250, std::make_shared<Picture>()}}};
  };
  reused_by(ending_in_a_picture(3260));
  reused_by({counting(200, 5000)});
  EXPECT_EQ(reused_by(ending_in_a_picture(3400)), 3010);
}

TEST_F(PrefixTest, ForgettingLosesNoPage) {
  reused_by({counting(1000)});
  for (PagePool& pool : pools_) pool.forget_all();
  EXPECT_EQ(reused_by({counting(1000)}), 0);
  EXPECT_EQ(pools_[kSlidingPool].unused_pages(), 24);
}

/// Stands in for the KV cache: each position holds a hash of the text up to it.
class Shadow {
 public:
  explicit Shadow(int window) : window_(window) {}

  /// `text` is that of the sequence whose canvas has this slot.
  void run(const Batch& batch, const std::function<const Tokens&(int slot)>& text) {
    const Batch::Packed packed = batch.pack(1);
    const BatchView view = packed.view(packed.bytes.data());
    for (const Segment& segment : std::span(view.segments, view.shape.segments)) {
      for (const Pool pool : {kSlidingPool, kGlobalPool}) {
        const auto cell = [&](int position) -> std::uint64_t& {
          return cells_[pool][view.cache_offset(segment, pool, position, 0, 1, 1)];
        };
        const bool is_canvas = segment.kind == SegmentKind::canvas;
        for (int row = 0, position = segment.position; row < segment.length; ++row, ++position) {
          cell(position) =
              is_canvas ? 0
                        : scramble((position > 0 ? cell(position - 1) : 0) + view.rows[segment.first_row + row].token);
        }
        const int begin = visible_keys(segment, 0, pool == kSlidingPool ? window_ : 0).begin;
        std::uint64_t hash = 0;
        for (int position = 0; is_canvas && position < segment.position; ++position) {
          hash = scramble(hash + text(segment.slot)[position]);
          ASSERT_TRUE(position < begin || cell(position) == hash) << position;
        }
      }
    }
  }

 private:
  int window_;
  PerPool<std::unordered_map<std::size_t, std::uint64_t>> cells_;
};

TEST(ScheduleTest, UnderAnyLoadEachCanvasSeesItsOwnTextWithinThePlannedPages) {
  constexpr int kSlots = 4;
  constexpr int kContext = 3000;
  Config config = config_in(kDemoModel);
  config.vision.reset();
  const Machine machine{
      .device = {"card", 1, 512, true}, .device_bytes = 1ULL << 40U, .costs = cpu::memory_costs(1, false)};
  const MemoryPlan planned = plan_memory(config, {.experts = 1, .expert_bytes = {0}}, machine,
                                         {.context_tokens = kContext, .parallel = kSlots, .prefix_cache = false});
  const Capacity& capacity = planned.capacity;
  ASSERT_GT(capacity.prompt_rows, planned.prefill_chunk);
  PerPool<PagePool> pools{PagePool(capacity.pages[kSlidingPool]), PagePool(capacity.pages[kGlobalPool])};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](std::size_t limit) { return static_cast<int>(random() % limit); };
  std::vector<Tokens> texts(kSlots, counting(kContext));
  std::list<Sequence> running;
  const auto start = [&](int slot) {
    Tokens text = texts[below(kSlots)];
    if (below(2) == 0) text.resize(1 + below(text.size()));
    text = text + counting(below(1000), below(1000));
    text.resize(std::min<std::size_t>(text.size(), kContext - 1));
    const SequencePlan plan{kContext - static_cast<int>(text.size()), 2, 256, 256, 1, 1, 9, config.window, true};
    running.emplace_back(Prompt{texts[slot] = text}, plan, slot, pools);
  };
  for (int slot = 0; slot < kSlots; ++slot) start(slot);
  Shadow shadow(config.window);
  int reused = 0;
  for (int pass = 0; pass < 1500 && !HasFatalFailure(); ++pass) {
    std::vector<Sequence*> sequences;
    for (Sequence& sequence : running) sequences.push_back(&sequence);
    const Batch batch = schedule_pass(sequences, capacity.prompt_rows, planned.prefill_chunk);
    const bool runs = below(10) > 0;
    if (runs) shadow.run(batch, [&](int slot) -> const Tokens& { return texts[slot]; });
    if (runs) std::ranges::for_each(sequences, &Sequence::publish_pages);
    std::ranges::for_each(sequences, runs ? &Sequence::pass_ran : &Sequence::pass_failed);
    for (Sequence* sequence : sequences) {
      const int slot = sequence->slot();
      if (sequence->steps_left() == 0) {
        const Tokens block = counting(below(3) == 0 ? 1 + below(256) : 256, below(1000));
        texts[slot] = texts[slot] + block;
        sequence->commit(block);
      }
      if (sequence->tokens_left() > 0 && below(20) > 0) continue;
      reused += sequence->reused_tokens();
      running.remove_if([&](const Sequence& other) { return &other == sequence; });
      start(slot);
    }
  }
  EXPECT_GT(reused, 50'000);
}

}  // namespace
}  // namespace fresco::test
