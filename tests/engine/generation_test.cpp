#include "engine/generation.h"

#include <cmath>
#include <deque>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "checkpoint/checkpoint.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

struct Script {
  std::deque<std::string> blocks;  ///< What the head finds in each block that is started; the last one repeats.
  std::vector<Tokens> noise;       ///< The first canvas of each.
  int prompt_rows = 0;
  bool spoil_cache = false;
};

/// The CPU backend, but its head is sure of the script's text. With no script left, it is the real one.
class ScriptedBackend final : public CpuBackend {
 public:
  explicit ScriptedBackend(Script& script) : script_(script) {}

  void embed(const Embed& op) override {
    CpuBackend::embed(op);
    script_.prompt_rows += op.batch.shape.rows - op.batch.shape.canvas_rows;
    if (script_.spoil_cache) std::fill_n(op.out, area(op.batch.shape.rows, op.table.columns), NAN);
  }

  void head(const Head& op) override {
    if (script_.blocks.empty()) {
      CpuBackend::head(op);
      return;
    }
    const Segment& segment = op.batch.segments[0];
    if (segment.denoising.step == 0) {
      block_ = demo_tokenizer().encode_with_markers(script_.blocks.front());
      block_.resize(segment.length);
      if (script_.blocks.size() > 1) script_.blocks.pop_front();
      Tokens& noise = script_.noise.emplace_back();
      for (const Row& row : std::span(op.batch.rows, segment.length)) noise.push_back(row.token);
    }
    for (int i = 0; i < segment.length; ++i) {
      CanvasRow& row = op.slots.rows(segment.slot)[i];
      row.argmax = row.sample = block_[i];
      row.entropy = 0;
    }
  }

 private:
  Script& script_;
  Tokens block_;
};

class GenerationTest : public testing::Test {
 protected:
  Reply reply_to(const Sampling& sampling, const std::function<bool()>& cancelled = [] { return false; }) {
    const Request request{.prompt = std::vector<Message>{{.content = "What is 7 + 8?"}}, .sampling = sampling};
    Reply reply;
    const auto fold = [&](const Event& event) { reply.add(event); };
    generate(runner_, demo_tokenizer(), admit(request, PromptReader(demo_tokenizer(), config_, {}), config_, 512),
             {fold, cancelled});
    return reply;
  }

  Reply reply_with(std::deque<std::string> blocks, Sampling sampling = {}) {
    script_ = {.blocks = std::move(blocks)};
    sampling.max_canvas_length = 16;
    return reply_to(sampling);
  }

  Script script_;

 private:
  Config config_ = config_in(kDemoModel);
  Runner runner_{
      std::make_unique<ScriptedBackend>(script_), config_, *open_checkpoint(kDemoModel), {.context_tokens = 512}};
};

TEST_F(GenerationTest, AnEmptyFirstBlockIsDenoisedAgainFromNewNoise) {
  const Reply reply = reply_with({"<turn|>", " \n<pad><eos>", "<|channel>thought\n<channel|>\n<turn|>", "a<turn|>"});
  EXPECT_EQ(reply.text, "a");
  EXPECT_EQ(reply.reasoning, "");
  EXPECT_EQ(std::set(script_.noise.begin(), script_.noise.end()).size(), 4);
  const Usage& usage = reply.finished.usage;
  EXPECT_EQ(usage.completion_tokens, 2);
  EXPECT_EQ(usage.blocks, 1);
  EXPECT_EQ(script_.prompt_rows, usage.prompt_tokens) << "no try enters the cache, and nor does the last block";
}

TEST_F(GenerationTest, TheFourthEmptyBlockIsKept) {
  const Reply reply = reply_with({"<turn|>", "<turn|>", "<|channel>thought\n<turn|>", " <turn|>", "a<turn|>"});
  EXPECT_EQ(script_.noise.size(), 4);
  EXPECT_EQ(reply.text, " ");
  EXPECT_EQ(reply.finished.reason, FinishReason::stop);
}

TEST_F(GenerationTest, NothingElseIsRetried) {
  reply_with({"<turn|>"}, {.debug_canvas = true});
  EXPECT_EQ(script_.noise.size(), 1) << "under the debug canvas";
  reply_with({"<|channel>thought\na<channel|><turn|>"});
  EXPECT_EQ(script_.noise.size(), 1) << "with a thought";
  reply_with({"<pad>", "<turn|>"});
  EXPECT_EQ(script_.noise.size(), 2) << "with no stop token, or in a later block";
}

TEST_F(GenerationTest, TheStopTokenCountsTowardsTheBudget) {
  const auto outcome = [&](int budget) {
    const Reply reply = reply_with({"1 2<turn|>3"}, {.max_tokens = budget});
    return std::tuple(reply.text, reply.finished.usage.completion_tokens, reply.finished.reason);
  };
  EXPECT_EQ(outcome(1), std::tuple("1", 1, FinishReason::length));
  EXPECT_EQ(outcome(3), std::tuple("1 2", 3, FinishReason::length));
  EXPECT_EQ(outcome(4), std::tuple("1 2", 4, FinishReason::stop));
  EXPECT_EQ(outcome(5), std::tuple("1 2", 4, FinishReason::stop));
}

TEST_F(GenerationTest, AStopStringMaySpanBlocks) {
  const Reply reply = reply_with({"1 2 3 4 5 6 7 8 ", "9 1 2"}, {.stop = {"8 9"}});
  EXPECT_EQ(reply.text, "1 2 3 4 5 6 7 ");
  EXPECT_EQ(reply.finished.reason, FinishReason::stop);
  EXPECT_EQ(reply.finished.usage.completion_tokens, 17);
}

TEST_F(GenerationTest, CancellingTakesEffectBeforeTheNextStep) {
  script_.blocks = {"a"};
  const Reply reply = reply_to({}, [&] { return !script_.noise.empty(); });
  EXPECT_EQ(reply.finished.reason, FinishReason::cancelled);
  EXPECT_EQ(reply.finished.usage.steps, 1);
}

TEST_F(GenerationTest, ANanFailsItsRequestAndNotTheNext) {
  const Sampling sampling{.max_tokens = 64, .seed = 1};
  const std::string expected = reply_to(sampling).text;
  ASSERT_THAT(expected, HasSubstr("15"));
  script_.spoil_cache = true;
  EXPECT_THAT(error_of(ErrorKind::generation, [&] { reply_to({}); }), HasSubstr("NaN"));
  script_.spoil_cache = false;
  EXPECT_EQ(reply_to(sampling).text, expected);
}

}  // namespace
}  // namespace fresco::test
