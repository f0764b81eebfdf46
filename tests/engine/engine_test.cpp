#include "fresco/engine.h"

#include <cmath>
#include <future>

#include "support/backend_fixture.h"
#include "support/files.h"

namespace fresco::test {
namespace {

using testing::HasSubstr;

Request ask(const std::string& text, const Sampling& sampling = {.max_tokens = 64, .seed = 1}) {
  return {.prompt = std::vector<Message>{{.content = text}}, .sampling = sampling};
}

/// Long enough to be still running when a test acts: the probe model never settles.
Request endless() { return ask("Go on.", {.max_denoising_steps = 1'000'000, .max_canvas_length = 8}); }

using EngineOnDevice = ModelOnEachBackend;
FRESCO_ON_EACH_BACKEND(EngineOnDevice);

TEST_P(EngineOnDevice, ThinksAndAnswers) {
  Engine engine(kDemoModel, here());
  const Request request = ask("Why is the sky blue?");
  const Reply reply = engine.submit(request).collect();
  EXPECT_THAT(reply.text, testing::EndsWith("This is called Rayleigh scattering."));
  EXPECT_EQ(reply.reasoning, "I know this one.");
  EXPECT_EQ(reply.finished.reason, FinishReason::stop);
  EXPECT_EQ(reply.finished.usage.prompt_tokens, engine.prompt_tokens(request).size());
}

TEST_P(EngineOnDevice, TheSeedDecidesTheOutput) {
  Engine engine(kProbeModel, here({.threads = 1}));
  Engine other(kProbeModel, here({.threads = 3}));
  for (const float temperature : {0.0F, 1.0F}) {
    const auto text = [&](Engine& on, std::uint64_t seed) {
      const Sampling sampling{.max_tokens = 48,
                              .temperature = temperature,
                              .seed = seed,
                              .max_denoising_steps = 4,
                              .max_canvas_length = 24};
      return on.submit(ask("Go on.", sampling)).collect().text;
    };
    const std::string first = text(engine, 1);
    EXPECT_NE(text(engine, 2), first);
    EXPECT_EQ(text(engine, 1), first);
    EXPECT_EQ(text(other, 1), first);
  }
}

TEST_P(EngineOnDevice, LogprobsAreThoseOfTheCommittingStep) {
  Engine engine(kProbeModel, here());
  Request request = ask("Go on.", {.max_tokens = 8, .seed = 1, .logprobs = 3, .max_denoising_steps = 2});
  request.drafts = true;
  Stream stream = engine.submit(request);
  Reply reply;
  Draft last;
  while (const std::optional<Event> event = stream.next(std::chrono::minutes(1))) {
    if (const auto* draft = std::get_if<Draft>(&*event)) last = *draft;
    reply.add(*event);
  }
  std::size_t next = 0;
  for (int row = 0; row < 8; ++row) {
    if (demo_tokenizer().piece(last.argmax[row]).kind == Tokenizer::Piece::Kind::marker) continue;
    const auto& [chosen, top] = reply.odds.at(next++);
    ASSERT_EQ(top.size(), 3);
    EXPECT_EQ(chosen.token, last.argmax[row]);
    EXPECT_EQ(std::pair(top[0].token, top[0].logprob), std::pair(chosen.token, chosen.logprob));
    EXPECT_TRUE(top[0].logprob >= top[1].logprob && top[1].logprob >= top[2].logprob);
    EXPECT_LE(std::exp(top[0].logprob) + std::exp(top[1].logprob) + std::exp(top[2].logprob), 1.0001);
    EXPECT_GE(chosen.logprob, -last.entropy[row]);
  }
  EXPECT_EQ(next, reply.odds.size());
  EXPECT_GT(next, 4);
}

TEST(EngineTest, SeveralRepliesTakeOnePlaceAndConsecutiveSeeds) {
  Engine engine(kProbeModel, {.max_waiting = 0});
  const auto seeded = [](std::uint64_t seed) {
    return ask("a", {.max_tokens = 8, .seed = seed, .max_denoising_steps = 1});
  };
  std::vector<Stream> streams = engine.submit(seeded(5), 2);
  const std::vector texts{streams[0].collect().text, streams[1].collect().text};
  EXPECT_THAT(texts,
              testing::ElementsAre(engine.submit(seeded(5)).collect().text, engine.submit(seeded(6)).collect().text));
}

TEST(EngineTest, ACancelledRequestFreesItsPlaceInTheQueue) {
  Engine engine(kProbeModel, {.max_waiting = 1});
  const Stream running = engine.submit(endless());
  Stream waiting = engine.submit(endless());
  EXPECT_EQ(engine.load().waiting, 1);
  EXPECT_THAT(error_of(ErrorKind::busy, [&] { (void)engine.submit(endless()); }), HasSubstr("queue is full"));
  waiting.cancel();
  const Stream next = engine.submit(endless());
  EXPECT_EQ(waiting.collect().finished.reason, FinishReason::cancelled);
}

TEST(EngineTest, RequestsWaitOnlyForAFreeSlot) {
  Engine engine(kProbeModel, {.parallel = 3, .max_waiting = 1});
  std::vector<Stream> running = engine.submit(endless(), 2);
  const Request brief = ask("a", {.max_tokens = 1, .max_denoising_steps = 1});
  EXPECT_EQ(engine.submit(brief).collect().finished.usage.completion_tokens, 1);
  running.push_back(engine.submit(endless()));
  Stream waiting = engine.submit(brief);
  EXPECT_EQ(std::pair(engine.load().running, engine.load().waiting), std::pair(2, 1));
  EXPECT_THAT(error_of(ErrorKind::busy, [&] { (void)engine.submit(brief); }), HasSubstr("queue is full"));
  running.front().cancel();
  EXPECT_EQ(waiting.collect().finished.usage.completion_tokens, 1);
}

TEST(EngineTest, NeverGivesMoreTokensThanAsked) {
  Engine engine(kDemoModel);
  for (const int budget : {1, 255, 256, 257}) {
    const Finished finished = engine.submit(ask("Count to 150.", {.max_tokens = budget, .seed = 1})).collect().finished;
    EXPECT_EQ(finished.usage.completion_tokens, budget);
    EXPECT_EQ(finished.reason, FinishReason::length);
  }
}

TEST(EngineTest, TheContextLowersTheBudgetAndBoundsThePrompt) {
  Engine engine(kDemoModel, {.context_tokens = 100});
  const auto after = [&](int prompt_tokens) {
    const Request request{.prompt = Tokens(prompt_tokens, 600),
                          .sampling = {.max_tokens = 1000, .seed = 1, .max_denoising_steps = 1}};
    const Finished finished = engine.submit(request).collect().finished;
    return std::pair(finished.usage.completion_tokens, finished.reason);
  };
  EXPECT_EQ(after(99), std::pair(1, FinishReason::length));
  EXPECT_EQ(after(100), std::pair(0, FinishReason::length));
  EXPECT_THAT(error_of(ErrorKind::too_long, [&] { after(101); }),
              HasSubstr("maximum context length is 100 tokens, and the prompt has 101"));
  EXPECT_THAT(error_of(ErrorKind::too_long, [&] { (void)engine.submit(ask(std::string(100'000, 'a'))); }),
              HasSubstr(" bytes; shorten"));
}

TEST(EngineTest, RefusesBadRequestsByName) {
  Engine engine(kDemoModel);
  const std::vector<std::pair<Request, const char*>> cases{
      {{}, "conversation is empty"},
      {{.prompt = Tokens{}}, "prompt is empty"},
      {{.prompt = Tokens{2, 1024}}, "id 1024"},
      {{.prompt = Tokens{-1}}, "id -1"},
      {{.prompt = "\xFF"}, "not valid UTF-8"},
      {{.prompt = std::vector<Message>{{.content = std::vector<Part>{"a", "\xC3"}}}}, "not valid UTF-8"},
      {ask("a", {.max_tokens = 0}), "max_tokens is 0"},
      {ask("a", {.temperature = NAN}), "temperature is nan"},
      {ask("a", {.stop = {""}}), "a stop string has 0 bytes"},
      {ask("a", {.logprobs = 21}), "logprobs is 21"},
      {ask("a", {.reasoning_budget = -1}), "reasoning_budget is -1"},
      {{.prompt = "a", .tool_choice = {.required = true}}, "tools has none"},
      {{.prompt = "a", .constraint = Constraint{.text = "{}"}, .sampling = {.stop = {"}"}}}, "stop strings"},
      {{.prompt = "a", .constraint = Constraint{Constraint::Kind::regex, "1{9}"}, .sampling = {.max_tokens = 9}},
       "may need 10 tokens"},
      {ask("a", {.max_denoising_steps = 0}), "max_denoising_steps is 0"},
      {ask("a", {.threshold = 2}), "threshold is 2"},
      {ask("a", {.min_canvas_length = 0}), "min_canvas_length is 0"},
      {ask("a", {.max_canvas_length = -1}), "max_canvas_length is -1"},
  };
  for (const auto& [request, message] : cases) {
    EXPECT_THAT(error_of(ErrorKind::invalid, [&] { (void)engine.submit(request); }), HasSubstr(message));
  }
}

TEST(EngineTest, AStreamIsARangeThatEndsWithFinished) {
  static_assert(std::ranges::input_range<Stream>);
  Engine engine(kDemoModel, {.device = "cpu"});
  Stream stream = engine.submit(ask("Hello!"));
  Reply reply;
  for (const Event& event : stream) {
    EXPECT_EQ(stream.done(), std::holds_alternative<Finished>(event));
    reply.add(event);
  }
  EXPECT_TRUE(stream.done());
  EXPECT_FALSE(stream.next(std::chrono::milliseconds::max()));
  EXPECT_EQ(reply.text, engine.submit(ask("Hello!")).collect().text);
}

/// Fails as the allocator does, at its `failing`th call.
class FailingMeter final : public MemoryMeter {
 public:
  explicit FailingMeter(int failing) : calls_left(failing) {}

  void take(std::size_t bytes) override {
    if (--calls_left == 0) throw std::bad_alloc();
    held += bytes;
  }
  void give_back(std::size_t bytes) noexcept override { held -= bytes; }

  std::atomic<int> calls_left;
  std::atomic<std::size_t> held = 0;
};

TEST(EngineTest, AFailedAllocationAtAnyPointFailsOnlyItsRequest) {
  std::vector<std::shared_ptr<FailingMeter>> meters;
  {
    Engine engine(kDemoModel, {.device = "cpu"});
    Request request = ask("Hello!", {.max_tokens = 4, .seed = 1, .max_denoising_steps = 2, .min_canvas_length = 4});
    int failures_while_running = 0;
    for (bool has_failed = true; has_failed;) {
      request.memory = meters.emplace_back(std::make_shared<FailingMeter>(meters.size() + 1));
      try {
        engine.submit(request).collect();
        has_failed = false;
      } catch (const std::bad_alloc&) {
        EXPECT_EQ(failures_while_running, 0);
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::busy);
        failures_while_running += 1;
      }
    }
    EXPECT_GT(failures_while_running, 3);
    EXPECT_GT(meters.back()->calls_left, 0);
  }
  for (const auto& meter : meters) EXPECT_EQ(meter->held, 0);
}

TEST(EngineTest, ServesSeveralThreads) {
  Engine engine(kDemoModel);
  std::vector<std::future<Reply>> replies;
  for (const char* question : {"What is 1 + 1?", "What is 3 + 4?", "What is 12 + 9?"}) {
    replies.push_back(std::async(std::launch::async, [&, question] { return engine.submit(ask(question)).collect(); }));
  }
  EXPECT_THAT(replies[0].get().text, HasSubstr("2"));
  EXPECT_THAT(replies[1].get().text, HasSubstr("7"));
  EXPECT_THAT(replies[2].get().text, HasSubstr("21"));
}

TEST(EngineTest, DestroyingAStreamLetsTheNextRequestRun) {
  Engine engine(kProbeModel);
  auto running = std::make_unique<Stream>(engine.submit(endless()));
  Stream waiting = engine.submit(ask("a", {.max_tokens = 1, .max_denoising_steps = 1}));
  EXPECT_FALSE(waiting.next(std::chrono::milliseconds(20)).has_value());
  running.reset();
  EXPECT_EQ(waiting.collect().finished.usage.completion_tokens, 1);
}

TEST(EngineTest, StreamsOutliveTheirEngine) {
  auto engine = std::make_unique<Engine>(kProbeModel);
  Stream running = engine->submit(endless());
  Stream waiting = engine->submit(endless());
  engine.reset();
  EXPECT_EQ(running.collect().finished.reason, FinishReason::cancelled);
  const Finished never_ran = waiting.collect().finished;
  EXPECT_EQ(never_ran.reason, FinishReason::cancelled);
  EXPECT_EQ(never_ran.usage.steps, 0);
}

}  // namespace
}  // namespace fresco::test
