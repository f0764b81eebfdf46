#include "engine/batcher.h"

#include <cmath>
#include <deque>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "backend/rules.h"
#include "checkpoint/checkpoint.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

struct Script {
  std::deque<std::string> blocks;  ///< What the head finds in each block that is started; the last one repeats.
  std::vector<Tokens> noise;       ///< The first canvas of each.
  int prompt_rows = 0;
  int spoiled_position = -1;  ///< The prompt row at it gets NaN.
  int most_rows = 1000;       ///< A larger pass finds no memory.
  Tokens last_input;
};

/// The CPU backend, but its head is sure of the script's text. With no script left, it is the real one.
class ScriptedBackend final : public CpuBackend {
 public:
  explicit ScriptedBackend(Script& script) : script_(script) {}

  void embed(const Embed& op) override {
    if (op.batch.shape.rows > script_.most_rows) throw Error(ErrorKind::device, "out of memory");
    CpuBackend::embed(op);
    script_.prompt_rows += op.batch.shape.rows - op.batch.shape.canvas_rows;
    for (const Segment& segment : std::span(op.batch.segments, op.batch.shape.segments)) {
      const int index = script_.spoiled_position - segment.position;
      if (segment.kind != SegmentKind::prompt || index < 0 || index >= segment.length) continue;
      op.out[area(segment.first_row + index, op.table.columns)] = NAN;
    }
  }

  void head(const Head& op) override {
    if (script_.blocks.empty()) {
      CpuBackend::head(op);
      return;
    }
    const Segment& segment = op.batch.segments[op.batch.rows[0].segment];
    if (segment.denoising.step == 0) {
      block_ = demo_tokenizer().encode_with_markers(script_.blocks.front());
      block_.resize(segment.length);
      if (script_.blocks.size() > 1) script_.blocks.pop_front();
      Tokens& noise = script_.noise.emplace_back();
      for (const Row& row : std::span(op.batch.rows, segment.length)) noise.push_back(row.token);
    }
    script_.last_input.resize(segment.length);
    for (int i = 0; i < segment.length; ++i) {
      CanvasRow& row = op.slots.rows(segment.slot)[i];
      row.argmax = row.sample = block_[i];
      row.entropy = 0;
      RankedToken* ranked = op.ranked + area(segment.slot * op.slots.length + i, kMaxAlternatives);
      std::fill_n(ranked, segment.denoising.ranked_tokens, RankedToken{0, -10});
      if (segment.denoising.ranked_tokens > 0) ranked[0] = {block_[i], 0};
      script_.last_input[i] = input_token(op.batch, op.slots, segment, i);
    }
  }

 private:
  Script& script_;
  Tokens block_;
};

Backends scripted(Script& script) {
  Backends backends;
  backends.push_back(std::make_unique<ScriptedBackend>(script));
  return backends;
}

class GenerationTest : public testing::Test {
 protected:
  static Request asking(const std::string& text, const Sampling& sampling = {.max_tokens = 64, .seed = 1}) {
    return {.prompt = std::vector<Message>{{.content = text}}, .sampling = sampling};
  }

  std::shared_ptr<Channel> start(const Request& request) {
    const Ticket ticket{std::make_shared<Job>(admission_.admit(request, 512)), 0, std::make_shared<Channel>()};
    batcher_.start(ticket);
    return ticket.channel;
  }

  Reply finish(const std::shared_ptr<Channel>& channel) {
    while (!batcher_.idle()) batcher_.advance();
    Reply reply;
    while (const std::optional<Event> event = channel->receive({})) reply.add(*event);
    return reply;
  }

  Reply reply_to(const Sampling& sampling) { return finish(start(asking("What is 7 + 8?", sampling))); }

  Reply reply_with(std::deque<std::string> blocks, Sampling sampling = {}) {
    script_ = {.blocks = std::move(blocks)};
    sampling.max_canvas_length = 16;
    return reply_to(sampling);
  }

  Script script_;

  Config config_ = config_in(kDemoModel);
  Admission admission_{demo_tokenizer(), config_, {}};
  Runner runner_{scripted(script_), config_, *open_checkpoint(kDemoModel), {.context_tokens = 512, .parallel = 3}};
  Batcher batcher_{runner_, demo_tokenizer(), admission_.lexicon()};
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

TEST_F(GenerationTest, TheThinkingBudgetLeavesTheRestToTheAnswer) {
  const Reply reply = reply_with({"<|channel>thought\n123456789", "a<turn|>"}, {.reasoning_budget = 3});
  EXPECT_EQ(std::pair(reply.reasoning, reply.text), std::pair(std::string("123"), std::string("a")));
}

TEST_F(GenerationTest, AcceptedRowsReadThePathAndItIsCommitted) {
  script_.blocks = {"1x3<turn|>"};
  Request request = asking("a", {.logprobs = 1, .max_canvas_length = 4});
  request.constraint = {Constraint::Kind::regex, "123"};
  const Reply reply = finish(start(request));
  EXPECT_EQ(reply.text, "123");
  EXPECT_EQ(script_.last_input.at(1), demo_tokenizer().encode("2").front());
  EXPECT_EQ(reply.finished.usage.steps, 2);
  EXPECT_EQ(reply.odds.at(1).chosen.logprob, -9999);
  EXPECT_EQ(reply.odds.at(1).top.size(), 1);
}

TEST_F(GenerationTest, AStrictCallIsRepairedWhereTheModelBeginsOne) {
  for (const int steps : {1, 2, 48}) {
    script_.blocks = {"<|tool_call>call:f{n:8}<tool_call|><|tool_call>call:g{n:8}<tool_call|><turn|>"};
    Request request = asking("a", {.max_denoising_steps = steps});
    request.tools = {{.name = "f", .parameters = R"({"properties": {"n": {"const": 7}}})", .strict = true}};
    EXPECT_THAT(finish(start(request)).calls,
                testing::ElementsAre(ToolCall{"f", R"({"n":7})"}, ToolCall{"g", R"({"n":8})"}))
        << steps;
  }
}

TEST_F(GenerationTest, AnEmptyReplyIsRetriedOnANarrowerCanvas) {
  const auto widths = [&](Request request) {
    script_ = {.blocks = {"<turn|>", "<turn|>", "<turn|>", "<pad>", "a<turn|>"}};
    request.sampling.max_tokens = 400;
    finish(start(request));
    std::vector<std::size_t> rows;
    rows.reserve(script_.noise.size());
    for (const Tokens& canvas : script_.noise) rows.push_back(canvas.size());
    return rows;
  };
  using testing::ElementsAre;
  EXPECT_THAT(widths(asking("a", {})), ElementsAre(256, 128, 64, 64, 256));
  EXPECT_THAT(widths(asking("a", {.min_canvas_length = 100})), ElementsAre(256, 128, 100, 100, 256));
  EXPECT_THAT(widths(asking("a", {.full_canvas = true})), testing::Each(256));
  EXPECT_THAT(widths({.prompt = "a", .start = Prediction{"b"}}), ElementsAre(256, 256, 256, 256, 144));
  const std::vector<Message> begun{{Role::user, "a"}, {Role::assistant, "b"}};
  EXPECT_THAT(widths({.prompt = begun, .continue_reply = true}), ElementsAre(256));
}

TEST_F(GenerationTest, ABlockThawsWhenAConstraintChangesAFrozenRow) {
  const auto steps_for = [&](const char* block) {
    script_ = {.blocks = {block}};
    Request request = asking("a", {.max_canvas_length = 16, .freeze_rows = true});
    request.constraint = {Constraint::Kind::regex, "1"};
    const Reply reply = finish(start(request));
    EXPECT_EQ(reply.text, "1");
    return reply.finished.usage.steps;
  };
  EXPECT_EQ(steps_for("1<turn|>"), 1);
  EXPECT_EQ(steps_for("2<turn|>"), 2) << "the model must see the repair once";
}

TEST_F(GenerationTest, IgnoredStopTokensAreCountedAndAnEmptyReplyIsStillRetried) {
  const Reply reply = reply_with({"<turn|>", "1<turn|>2", "<eos>3"}, {.max_tokens = 32, .ignore_eos = true});
  EXPECT_EQ(reply.text, "123");
  EXPECT_EQ(reply.finished.usage.completion_tokens, 32);
}

TEST_F(GenerationTest, AnEarlyStopTokenEndsItsBlockButNotTheReply) {
  const Reply reply = reply_with({"1<turn|>2", "3<eos>", "4<turn|>"}, {.min_tokens = 4});
  EXPECT_EQ(reply.text, "134");
  EXPECT_EQ(reply.finished.usage.completion_tokens, 6) << "each early stop became the script's runner-up, <pad>";
}

TEST(LoopDetectorTest, FindsOnlyLongExactRepeatsOfAShortPeriod) {
  const auto tokens_until_found = [](int period, int flaw_every) {
    LoopDetector loop;
    int count = 0;
    for (; count < 5000 && !loop.found(); ++count) loop.push(count % flaw_every == 0 ? -1 : count % period);
    return count;
  };
  for (const int period : {1, 2, 63, kMaxLoopPeriod}) EXPECT_EQ(tokens_until_found(period, 9999), 1 + kLoopTokens);
  EXPECT_EQ(tokens_until_found(kMaxLoopPeriod + 1, 9999), 5000);
  EXPECT_EQ(tokens_until_found(2, kLoopTokens), 5000);
}

TEST_F(GenerationTest, CancellingTakesEffectBeforeTheNextStepAndSparesTheOthers) {
  const auto cancelled = start(asking("Hello!"));
  const auto other = start(asking("What is 7 + 8?"));
  batcher_.advance();
  batcher_.advance();
  cancelled->cancel();
  const Finished finished = finish(cancelled).finished;
  EXPECT_EQ(std::pair(finished.reason, finished.usage.steps), std::pair(FinishReason::cancelled, 1));
  EXPECT_THAT(finish(other).text, HasSubstr("15"));
}

TEST_F(GenerationTest, ANanFailsItsRequestAloneAndLeavesNothingCached) {
  const Request longer = asking(std::string(150, '1'));
  script_.spoiled_position = 100;
  const auto spoiled = start(longer);
  const auto other = start(asking("What is 7 + 8?"));
  EXPECT_THAT(error_of(ErrorKind::generation, [&] { finish(spoiled); }), HasSubstr("NaN"));
  EXPECT_THAT(finish(other).text, HasSubstr("15"));
  script_.spoiled_position = -1;
  const Reply again = finish(start(longer));
  EXPECT_EQ(again.finished.usage.cached_tokens, 0);
  EXPECT_THAT(again.text, HasSubstr("demonstration"));
}

TEST_F(GenerationTest, APassThatFindsNoMemoryFailsOnlyTheRequestThatIsTooLarge) {
  const Reply alone = reply_to({.max_tokens = 64, .seed = 1});
  script_.most_rows = 100;
  const auto first = start(asking("What is 7 + 8?"));
  const auto large = start(asking(std::string(150, '1')));
  const auto last = start(asking("What is 7 + 8?"));
  EXPECT_EQ(error_of(ErrorKind::device, [&] { finish(large); }), "out of memory");
  for (const Reply& reply : {finish(first), finish(last)}) {
    EXPECT_EQ(std::pair(reply.text, reply.finished.usage.steps), std::pair(alone.text, alone.finished.usage.steps));
  }
}

}  // namespace
}  // namespace fresco::test
