// Many requests at once: the canvas policy, and a global pool that is smaller than a context for each slot.
#include <gmock/gmock.h>

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "engine/batcher.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class SmallBackend final : public CpuBackend {
 public:
  explicit SmallBackend(std::size_t bytes) : bytes_(bytes) {}
  [[nodiscard]] MemoryUse memory() const override { return {.free_bytes = bytes_}; }

 private:
  std::size_t bytes_;
};

Runner runner_of(const Config& config, const EngineOptions& options, std::size_t bytes) {
  Backends backends;
  backends.push_back(std::make_unique<SmallBackend>(bytes));
  return {std::move(backends), config, *open_checkpoint(kDemoModel), options};
}

struct Outcome {
  Reply reply;
  std::vector<int> block_rows;
  std::string last_draft;
};

/// The engine's loop on the demo model, on the test's own thread.
class Rig {
 public:
  explicit Rig(const EngineOptions& options, std::size_t bytes = SIZE_MAX)
      : runner_(runner_of(config_, options, bytes)),
        batcher_(runner_, demo_tokenizer(), admission_.lexicon(), options.canvas_policy),
        queue_(options.parallel, {}) {}

  std::shared_ptr<Channel> add(const Request& request) {
    auto channel = std::make_shared<Channel>();
    std::vector<Job> jobs;
    jobs.push_back(admission_.admit(request, runner_.plan().context_tokens));
    queue_.add(std::move(jobs), {channel});
    return channel;
  }

  void pass() {
    while (batcher_.has_free_slot()) {
      const std::optional<Ticket> ticket = queue_.take([&](const Job& job) { return batcher_.has_pages_for(job); });
      if (!ticket) break;
      batcher_.start(*ticket);
    }
    batcher_.advance();
  }

  Outcome finish(Channel& channel) {
    while (!channel.ended()) pass();
    Outcome outcome;
    while (const std::optional<Event> event = channel.receive({})) {
      outcome.reply.add(*event);
      if (const auto* block = std::get_if<Block>(&*event))
        outcome.block_rows.push_back(static_cast<int>(block->tokens.size()));
      const auto* draft = std::get_if<Draft>(&*event);
      if (draft == nullptr) continue;
      outcome.last_draft = outcome.reply.text;
      for (const DraftSpan& span : draft->spans) outcome.last_draft += span.thought ? "" : span.text;
    }
    return outcome;
  }

  [[nodiscard]] const MemoryPlan& plan() const { return runner_.plan(); }
  [[nodiscard]] Load load() const { return queue_.load(); }

 private:
  Config config_ = config_in(kDemoModel);
  Admission admission_{demo_tokenizer(), config_, {}};
  Runner runner_;
  Batcher batcher_;
  RequestQueue queue_;
};

Request asking(const std::string& text, const Sampling& sampling = {}) {
  return {.prompt = std::vector<Message>{{.content = text}}, .thinking = false, .sampling = sampling};
}

/// It counts as load until it is cancelled, but costs a pass only one row.
std::shared_ptr<Channel> add_load(Rig& rig) {
  return rig.add(asking("a", {.max_denoising_steps = 1000, .max_canvas_length = 1, .confidence_threshold = 0}));
}

EngineOptions by_load() { return {.context_tokens = 1024, .parallel = 16, .canvas_policy = CanvasPolicy::load}; }

class CanvasPolicyTest : public testing::TestWithParam<std::pair<int, int>> {
 protected:
  void SetUp() override {
    for (int i = 1; i < GetParam().first; ++i) add_load(rig_);
  }

  /// The requests have no seed, so that they follow the load. The demo model knows these answers by heart.
  Outcome answer(const Request& request) {
    Outcome outcome = rig_.finish(*rig_.add(request));
    EXPECT_EQ(outcome.block_rows.front(), GetParam().second);
    return outcome;
  }

 private:
  Rig rig_{by_load()};
};

INSTANTIATE_TEST_SUITE_P(, CanvasPolicyTest, testing::Values(std::pair{2, 256}, std::pair{4, 128}, std::pair{13, 32}),
                         [](const auto& test) { return std::to_string(test.param.second); });

TEST_P(CanvasPolicyTest, StopStringsAndDraftsWork) {
  Request request = asking("Count to 20.", {.stop = {", 17"}});
  request.drafts = true;
  const Outcome outcome = answer(request);
  EXPECT_EQ(outcome.reply.text, "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16");
  EXPECT_EQ(outcome.last_draft, outcome.reply.text);
}

TEST_P(CanvasPolicyTest, ToolsWork) {
  for (const bool strict : {false, true}) {
    Request request = asking("What is the weather in Oslo?");
    request.tools = {{.name = "get_weather",
                      .parameters = R"({"type":"object","properties":{"city":{"type":"string"}},"required":["city"]})",
                      .strict = strict}};
    EXPECT_THAT(answer(request).reply.calls, ElementsAre(ToolCall{"get_weather", R"({"city":"Oslo"})"}));
  }
}

TEST_P(CanvasPolicyTest, AConstraintThatOverrulesTheModelHolds) {
  Request request = asking("Count to 20.", {.max_tokens = 256, .max_denoising_steps = 6});
  request.constraint = {Constraint::Kind::regex, "1, 2, 9(, [0-9]{1,2}){12}"};
  EXPECT_THAT(answer(request).reply.text, testing::MatchesRegex("1, 2, 9(, [0-9]{1,2}){12}"));
}

TEST(LoadTest, ARequestWithASeedOrALengthKeepsItsOwn) {
  Rig rig(by_load());
  for (int i = 0; i < 13; ++i) add_load(rig);
  const auto rows = [&](const Request& request) { return rig.finish(*rig.add(request)).block_rows.front(); };
  EXPECT_EQ(rows(asking("Hello!", {.seed = 1})), 256);
  EXPECT_EQ(rows(asking("Hello!", {.min_canvas_length = 64})), 256);
  EXPECT_EQ(rows(asking("Hello!", {.max_canvas_length = 100})), 100);
  EXPECT_EQ(rows(asking("Hello!", {.full_canvas = true})), 256);
  Request filling = asking("Hello!");
  filling.start = Fill{"a{{40}}"};
  EXPECT_EQ(rows(filling), 64);
  EXPECT_EQ(rows(asking("Hello!", {.sampler = Sampler::confidence_threshold})), 32);
}

TEST(LoadTest, TheFixedPolicyIgnoresTheLoad) {
  Rig rig({.context_tokens = 1024, .parallel = 16});
  for (int i = 0; i < 13; ++i) add_load(rig);
  EXPECT_THAT(rig.finish(*rig.add(asking("Hello!"))).block_rows, ElementsAre(256));
}

TEST(LoadTest, ABlockKeepsTheLengthThatItStartedWith) {
  Rig rig(by_load());
  std::vector<std::shared_ptr<Channel>> others;
  std::generate_n(std::back_inserter(others), 13, [&] { return add_load(rig); });
  const auto channel = rig.add(asking("Count to 20.", {.entropy_bound = 0}));  // a step freezes about one row
  for (int i = 0; i < 3; ++i) rig.pass();
  for (const auto& other : others) other->cancel();
  const Outcome outcome = rig.finish(*channel);
  EXPECT_THAT(outcome.block_rows, ElementsAre(32, 256));
  EXPECT_THAT(outcome.reply.text, HasSubstr("1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20"));
}

// Each reply runs to the end of the context, and the pool holds fewer than that many contexts.
TEST(LoadTest, RepliesThatOutgrowThePoolWaitAndAllFinish) {
  constexpr int kContext = 2560;
  constexpr int kSlots = 6;
  const EngineOptions options{.context_tokens = kContext, .parallel = kSlots, .prefix_cache = false};
  Rig rig(options, Rig(options).plan().device_bytes - 1);
  const int pages = rig.plan().capacity.pages[kGlobalPool];
  ASSERT_LT(pages * kPageTokens, kSlots * kContext);

  const auto request_of = [](int prompt_tokens) {
    return Request{.prompt = Tokens(prompt_tokens, 600),
                   .sampling = {.seed = 1, .ignore_eos = true, .max_denoising_steps = 1, .max_canvas_length = 64}};
  };
  std::vector<std::shared_ptr<Channel>> channels;
  std::generate_n(std::back_inserter(channels), kSlots, [&] { return rig.add(request_of(kContext - 400)); });
  rig.pass();
  EXPECT_EQ(rig.load().running, kSlots) << "their budgets together exceed the pool";
  std::vector<std::string> texts;
  for (const auto& channel : channels) {
    const Reply reply = rig.finish(*channel).reply;
    EXPECT_EQ(reply.finished.usage.completion_tokens, 400);
    texts.push_back(reply.text);
  }
  EXPECT_THAT(texts, Each(texts.front()));

  channels.clear();
  std::generate_n(std::back_inserter(channels), kSlots, [&] { return rig.add(request_of(kContext - 8)); });
  rig.pass();
  EXPECT_EQ(std::pair(rig.load().running, rig.load().waiting), std::pair(kSlots - 1, 1))
      << "the last prompt lacks room";
  channels.front()->cancel();
  rig.pass();
  rig.pass();
  EXPECT_EQ(rig.load().waiting, 0);
}

}  // namespace
}  // namespace fresco::test
