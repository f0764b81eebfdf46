#include "fresco/engine.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "chat/markers.h"
#include "checkpoint/checkpoint.h"
#include "engine/channel.h"
#include "engine/devices.h"
#include "engine/generation.h"

namespace fresco {
namespace {

Tokenizer read_tokenizer(const std::filesystem::path& folder, const Config& config) {
  Tokenizer tokenizer(folder / "tokenizer.json", config.vocabulary);
  [[maybe_unused]] const Markers markers(
      tokenizer);  // a missing one is refused now, not at the first request
  return tokenizer;
}

}  // namespace

std::string_view version() { return FRESCO_VERSION; }

class Engine::Impl {
 public:
  Impl(std::unique_ptr<Backend> backend, const std::filesystem::path& folder, const EngineOptions& options)
      : config_(read_config(folder)),
        tokenizer_(read_tokenizer(folder, config_)),
        runner_(std::move(backend), config_, Checkpoint(folder), options),
        thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  std::shared_ptr<Channel> submit(const Request& request) {
    Waiting waiting{admit(request, tokenizer_, config_, context_tokens()), std::make_shared<Channel>()};
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(waiting));
    arrived_.notify_one();
    return queue_.back().channel;
  }

  [[nodiscard]] Tokens prompt_tokens(const Request& request) const {
    return render_prompt(request, tokenizer_, config_);
  }
  [[nodiscard]] int context_tokens() const { return runner_.plan().context_tokens; }
  [[nodiscard]] std::string device_name() const { return runner_.backend().traits().name; }

 private:
  struct Waiting {
    Job job;
    std::shared_ptr<Channel> channel;
  };

  /// After a stop, what is still queued is handed out too, and ends as cancelled.
  std::optional<Waiting> wait_for_next(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait(lock, stop, [&] { return !queue_.empty(); })) return {};
    Waiting next = std::move(queue_.front());
    queue_.pop_front();
    return next;
  }

  void serve(const std::stop_token& stop) {
    while (const std::optional<Waiting> next = wait_for_next(stop)) {
      Channel& channel = *next->channel;
      try {
        generate(runner_, tokenizer_, next->job,
                 {.emit = [&](Event event) { channel.send(std::move(event)); },
                  .cancelled = [&] { return channel.cancelled() || stop.stop_requested(); }});
      } catch (...) {
        channel.fail(std::current_exception());
      }
    }
  }

  const Config config_;
  const Tokenizer tokenizer_;
  Runner runner_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Waiting> queue_;
  std::jthread thread_;  // last, so that it ends before what it uses
};

Engine::Engine(const std::filesystem::path& model, const EngineOptions& options)
    : impl_(std::make_unique<Impl>(open_backend(options), model, options)) {}

Engine::Engine(Engine&& other) noexcept = default;
Engine& Engine::operator=(Engine&& other) noexcept = default;
Engine::~Engine() = default;

Stream Engine::submit(const Request& request) { return Stream(impl_->submit(request)); }

Tokens Engine::prompt_tokens(const Request& request) const { return impl_->prompt_tokens(request); }

int Engine::context_tokens() const { return impl_->context_tokens(); }

std::string Engine::device_name() const { return impl_->device_name(); }

}  // namespace fresco
