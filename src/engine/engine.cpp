#include "fresco/engine.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "engine/batcher.h"
#include "runtime/devices.h"
#include "tokenizer/decoder.h"

namespace fresco {

std::string_view version() { return FRESCO_VERSION; }

std::optional<std::string> why_no_card(const EngineOptions& options) { return explain_unused_card(options); }

struct Engine::Impl {
  static std::unique_ptr<Impl> load(const std::filesystem::path& model, const EngineOptions& options,
                                    const Request* only_request) {
    Backends backends = open_backends(options);
    const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(model);
    return std::make_unique<Impl>(std::move(backends), checkpoint->config_with(options.vision), *checkpoint, options,
                                  only_request);
  }

  Impl(Backends backends, Config model, const Checkpoint& tensors, const EngineOptions& options,
       const Request* only_request)
      : config(std::move(model)),
        layout(tensors.layout()),
        quantization(options.quantize),
        ranks(options.tensor_parallel),
        warnings(tensors.warnings()),
        tokenizer(std::make_shared<Tokenizer>(tensors.tokenizer(), config.vocabulary)),
        admission(*tokenizer, config, options),
        runner(std::move(backends), config, tensors, options, size_of(options.context_tokens ? nullptr : only_request),
               read_adapters(options.adapters, config)),
        batcher(runner, *tokenizer, admission.lexicon(), options.canvas_policy),
        queue(options.parallel, options.max_waiting),
        thread([this](const std::stop_token& stop) { serve(stop); }) {}

  [[nodiscard]] std::optional<RequestSize> size_of(const Request* request) const {
    if (request == nullptr) return {};
    MemoryLease memory(request->memory);
    const Prompt prompt = admission.reader().read(*request, config.context, memory);
    return RequestSize{static_cast<int>(prompt.tokens.size()), request->sampling.max_tokens};
  }

  /// The engine's main loop. After a stop, requests that are still queued are started too, and end as cancelled.
  void serve(const std::stop_token& stop) {
    while (!batcher.idle() || queue.wait(stop)) {
      while (batcher.has_free_slot()) {
        const std::optional<Ticket> ticket = queue.take([&](const Job& job) { return batcher.has_pages_for(job); });
        if (!ticket) break;
        batcher.start(*ticket);
      }
      if (stop.stop_requested()) batcher.cancel_all();
      batcher.advance();
    }
  }

  const Config config;
  const std::string layout;
  const Quantization quantization;
  const int ranks;
  const std::vector<std::string> warnings;
  const std::shared_ptr<const Tokenizer> tokenizer;
  const Admission admission;
  Runner runner;
  Batcher batcher;
  RequestQueue queue;
  std::jthread thread;  // declared last, so that it is joined before the members that it uses are destroyed
};

Engine::Engine(const std::filesystem::path& model, const EngineOptions& options)
    : impl_(Impl::load(model, options, nullptr)) {}

Engine::Engine(const std::filesystem::path& model, const EngineOptions& options, const Request& only_request)
    : impl_(Impl::load(model, options, &only_request)) {}

Engine::Engine(Engine&& other) noexcept = default;
Engine& Engine::operator=(Engine&& other) noexcept = default;
Engine::~Engine() = default;

Stream Engine::submit(const Request& request) { return std::move(submit(request, 1).front()); }

std::vector<Stream> Engine::submit(const Request& request, int replies) { return submit({&request, 1}, replies); }

std::vector<Stream> Engine::submit(std::span<const Request> requests, int replies) {
  if (requests.empty()) return {};
  if (replies < 1) fail(ErrorKind::invalid, "replies is {}; give 1 or more", replies);
  if (failed()) fail(ErrorKind::device, "the device has failed for good; start fresco again");
  std::vector<Job> jobs;
  std::vector<std::shared_ptr<Channel>> channels;
  std::vector<Stream> streams;
  for (const Request& request : requests) {
    try {
      jobs.push_back(impl_->admission.admit(request, context_tokens()));
    } catch (const Error& error) {
      if (requests.size() == 1) throw;
      throw Error(error.kind(), fmt::format("for the prompt at index {}: {}", jobs.size(), error.what()),
                  error.field());
    }
    for (int i = 0; i < replies; ++i) {
      channels.push_back(std::make_shared<Channel>(impl_->tokenizer, request.memory));
      streams.push_back(Stream(channels.back()));
    }
  }
  impl_->queue.add(std::move(jobs), std::move(channels));
  return streams;
}

Tokens Engine::prompt_tokens(const Request& request) const {
  MemoryLease memory(request.memory);
  return impl_->admission.reader().read(request, context_tokens(), memory).tokens;
}

Tokens Engine::tokenize(std::string_view text, bool markers) const {
  require_utf8(text, "the text");
  return markers ? impl_->tokenizer->encode_with_markers(text) : impl_->tokenizer->encode(text);
}

std::string Engine::detokenize(const Tokens& tokens) const {
  impl_->tokenizer->require_known(tokens);
  return decode(*impl_->tokenizer, tokens);
}

std::string Engine::token_bytes(Token token) const {
  impl_->tokenizer->require_known({&token, 1});
  return impl_->tokenizer->piece(token).bytes;
}

ModelInfo Engine::model_info() const {
  const MemoryPlan& plan = impl_->runner.plan();
  const auto* named =
      std::ranges::find(kQuantizations, impl_->quantization, [](const auto& each) { return each.second; });
  const bool is_on_card = impl_->runner.backend().traits().is_card;
  return {.mode = impl_->config.is_gemma4 ? Mode::autoregressive : Mode::diffusion,
          .has_vision = impl_->config.vision.has_value(),
          .layout = impl_->layout,
          .quantization = named != kQuantizations.end() ? named->first : "",
          .weight_bytes = plan.weights.bytes * impl_->ranks,
          .card_weight_bytes = is_on_card ? plan.weights.device_bytes(plan.offloading) * impl_->ranks : 0};
}

std::vector<std::string> Engine::warnings() const { return impl_->warnings; }

Load Engine::load() const { return impl_->queue.load(); }

int Engine::context_tokens() const { return impl_->runner.plan().context_tokens; }

int Engine::offloaded_layers() const { return impl_->runner.plan().offloaded_layers(); }

bool Engine::failed() const { return impl_->batcher.failed(); }

std::string Engine::device_name() const { return impl_->runner.backend().traits().name; }

}  // namespace fresco
