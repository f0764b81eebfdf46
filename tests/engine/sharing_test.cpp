// What the prefix cache and a batch share changes no reply.
#include <algorithm>
#include <set>
#include <utility>

#include "fresco/engine.h"
#include "support/backend_fixture.h"
#include "support/files.h"

namespace fresco::test {
namespace {

struct Trace {
  Reply reply;
  Floats all_logits;
};

Trace trace_of(Stream stream) {
  Trace trace;
  while (const std::optional<Event> event = stream.next(std::chrono::minutes(2))) {
    trace.reply.add(*event);
    const auto* draft = std::get_if<Draft>(&*event);
    if (draft == nullptr) continue;
    std::ranges::copy(draft->top_logit, std::back_inserter(trace.all_logits));
  }
  return trace;
}

std::string digits(int count, std::uint64_t seed) {
  std::string text(count, 0);
  for (int i = 0; i < count; ++i) text[i] = static_cast<char>('0' + scramble(scramble(seed) + i) % 10);
  return text;
}

Request request_of(std::vector<Message> messages, std::uint64_t seed, int max_tokens = 40) {
  return {.prompt = std::move(messages),
          .drafts = true,
          .sampling = {.max_tokens = max_tokens, .seed = seed, .max_denoising_steps = 2, .max_canvas_length = 24}};
}

Message showing(const char* picture, const std::string& text) {
  return {.content = std::vector<Part>{Image{read_file(std::string("tests/parity/") + picture), picture, 70}, text}};
}

class SharingTest : public ModelOnEachBackend {
 protected:
  void SetUp() override {
    ModelOnEachBackend::SetUp();
    if (GetParam() == "cpu_baseline") GTEST_SKIP() << "the same kernels, at a quarter of the speed";
  }

  Engine engine_of(const char* model, int parallel, bool prefix_cache) {
    return Engine(model, here({.parallel = parallel, .prefix_cache = prefix_cache}));
  }

  static void expect_same(const Trace& got, const Trace& wanted) {
    EXPECT_EQ(got.all_logits, wanted.all_logits);
    EXPECT_EQ(got.reply.text, wanted.reply.text);
  }
};
FRESCO_ON_EACH_BACKEND(SharingTest);

TEST_P(SharingTest, SixteenRequestsAtOnceGetWhatTheyGetAlone) {
  for (const char* model : {kProbeModel, kDemoModel}) {
    std::vector<Request> requests;
    for (int i = 0; i < 16; ++i) {
      const std::string text = digits(100 * (i % 5), 0) + digits(1 + 97 * i % 700, i);
      Request& request = requests.emplace_back(request_of(
          {i % 3 == 0 ? showing(i % 2 == 0 ? "red-blue.png" : "yellow-green.png", text) : Message{.content = text}}, i,
          20 + 7 * i));
      if (i % 4 == 1) request.constraint = {.text = R"({"type": "array", "minItems": 5})"};
      if (i % 5 == 1 || i == 3) request.sampling.mode = Mode::autoregressive;
      if (i % 4 == 2) request.sampling.sampler = Sampler::confidence_threshold;
      if (i % 4 == 0) request.sampling.sampler = Sampler::orl;
      request.sampling.freeze_rows = i % 8 < 2;
    }
    Engine together = engine_of(model, 6, true);
    std::vector<Stream> streams;
    streams.reserve(requests.size());
    for (const Request& request : requests) streams.push_back(together.submit(request));
    Engine alone = engine_of(model, 1, false);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      expect_same(trace_of(std::move(streams[i])), trace_of(alone.submit(requests[i])));
    }
  }
}

// All requests have the same prompt and seed, so only the adapter tells them apart.
TEST_P(SharingTest, RequestsWithOtherAdaptersGetWhatTheyGetAlone) {
  constexpr const char* kAdapter = "tests/parity/probe-adapter";
  const TempFolder weaker;
  weaker.write("adapter_model.safetensors", read_file(std::string(kAdapter) + "/adapter_model.safetensors"));
  weaker.write("adapter_config.json", R"({"peft_type": "LORA", "r": 4, "lora_alpha": 3})");
  const std::vector<Adapter> adapters{{"usual", kAdapter}, {"weaker", weaker.path()}};
  const std::array names{"weaker", "", "usual"};

  for (const Quantization quantize : {Quantization::none, Quantization::int4}) {
    Engine together(kProbeModel, here({.quantize = quantize, .parallel = 5, .adapters = adapters}));
    std::vector<Request> requests;
    std::vector<Stream> streams;
    for (int i = 0; i < 9; ++i) {
      Request& request = requests.emplace_back(request_of({showing("red-blue.png", digits(150, 1))}, 1, 20 + 9 * i));
      request.adapter = names[i % names.size()];
      if (i % 4 == 1) request.sampling.mode = Mode::autoregressive;
      streams.push_back(together.submit(request));
    }
    std::set<float> first_logits;
    for (std::size_t i = 0; i < requests.size(); ++i) {
      EngineOptions options{.quantize = quantize};
      const auto own = std::ranges::find(adapters, std::exchange(requests[i].adapter, ""), &Adapter::name);
      if (own != adapters.end()) options.adapters = {{.folder = own->folder}};
      const Trace trace = trace_of(std::move(streams[i]));
      expect_same(trace, trace_of(Engine(kProbeModel, here(options)).submit(requests[i])));
      if (i >= 6) first_logits.insert(trace.all_logits.front());
    }
    EXPECT_EQ(first_logits.size(), names.size());
    requests.front().adapter = "other";
    EXPECT_THAT(error_of(ErrorKind::invalid, [&] { trace_of(together.submit(requests.front())); }),
                testing::HasSubstr("there is no adapter other"));
  }
}

TEST_P(SharingTest, BatchesImagesAndTheCacheWorkOnShards) {
  if (device() == "vulkan") GTEST_SKIP() << "Vulkan runs a single rank";
  const auto engine_of = [](int parallel) {
    return Engine(kProbeModel, here({.tensor_parallel = 2, .parallel = parallel}));
  };
  const Request request = request_of({showing("red-blue.png", digits(200, 1))}, 1);
  const Trace alone = trace_of(engine_of(1).submit(request));
  Engine engine = engine_of(2);
  trace_of(engine.submit(request));
  const Trace shared = trace_of(std::move(engine.submit(request, 2).front()));
  expect_same(shared, alone);
  EXPECT_GT(shared.reply.finished.usage.cached_tokens, 200);
}

TEST_P(SharingTest, AHitThatEndsAtAPictureLeavesTheReplyAsItWas) {
  const Message first = showing("red-blue.png", "1");
  Engine engine(kProbeModel, here());
  trace_of(engine.submit(request_of({first, first}, 1)));
  const Request longer = request_of({first, first, showing("yellow-green.png", "2")}, 1);
  const Trace resumed = trace_of(engine.submit(longer));
  EXPECT_NE(resumed.reply.finished.usage.cached_tokens % 64, 0);
  expect_same(resumed, trace_of(Engine(kProbeModel, here()).submit(longer)));
}

TEST_P(SharingTest, AToolLoopReadsLittleMoreThanWhatChanged) {
  for (const char* model : {kProbeModel, kDemoModel}) {
    Engine warm = engine_of(model, 1, true);
    std::vector<Message> history{{.role = Role::system, .content = digits(6000, 1)}, showing("red-blue.png", "Go.")};
    int known = 0;
    for (int turn = 0; turn < 40; ++turn) {
      const Request request = request_of(history, turn);
      const Trace trace = trace_of(warm.submit(request));
      const Usage& usage = trace.reply.finished.usage;
      EXPECT_GE(usage.cached_tokens, known - 2 * kPageTokens) << turn;
      if (turn == 39) expect_same(trace, trace_of(engine_of(model, 1, false).submit(request)));
      known = usage.prompt_tokens;
      trace_of(warm.submit(request_of({{.content = digits(150, 100 + turn)}}, turn)));
      history.push_back({.role = Role::assistant, .reasoning = "Hm.", .calls = {{"f", "{}", "1"}}});
      history.push_back({.role = Role::tool, .content = digits(10, turn), .call_id = "1"});
      history.push_back({.content = "On."});
    }
    history[1] = showing("yellow-green.png", "Go.");
    EXPECT_LT(trace_of(warm.submit(request_of(history, 0))).reply.finished.usage.cached_tokens, 6100);
  }
}

TEST_P(SharingTest, ARepliesOwnBlocksAreReused) {
  Engine warm = engine_of(kProbeModel, 1, true);
  Request request = request_of({}, 1, 200);
  Tokens text(50, 600);
  request.prompt = text;
  Stream stream = warm.submit(request);
  while (const std::optional<Event> event = stream.next(std::chrono::minutes(2))) {
    if (const auto* block = std::get_if<Block>(&*event)) std::ranges::copy(block->tokens, std::back_inserter(text));
  }
  request.prompt = text;
  const Trace trace = trace_of(warm.submit(request));
  EXPECT_GE(trace.reply.finished.usage.cached_tokens, 128);
  expect_same(trace, trace_of(engine_of(kProbeModel, 1, false).submit(request)));
}

}  // namespace
}  // namespace fresco::test
