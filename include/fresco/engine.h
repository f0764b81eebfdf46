#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fresco/error.h"
#include "fresco/events.h"
#include "fresco/options.h"
#include "fresco/request.h"

namespace fresco {

[[nodiscard]] std::string_view version();

/// If the device is `auto` and takes the CPU although the machine has an NVIDIA card: the cause and the remedy, in one
/// line. The library prints nothing, so a program should show this to its user.
[[nodiscard]] std::optional<std::string> why_no_card(const EngineOptions& options);

struct Load {
  int running = 0;
  int waiting = 0;
};

class Channel;

/// The events of one request, in order. Destroying it cancels the request.
///
///     for (const Event& event : engine.submit(request)) ...
class Stream {
 public:
  /// Waits for each event in turn, and ends after `Finished`. Throws `Error` if the request fails.
  class Iterator {
   public:
    using value_type = Event;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Stream& stream) : stream_(&stream) { ++*this; }

    const Event& operator*() const { return event_; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return stream_ == nullptr; }

   private:
    Stream* stream_;  // null at the end
    Event event_;
  };

  Stream(Stream&& other) noexcept = default;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

  /// The next event, or nothing if none comes within `wait` or the stream is `done`. Throws `Error` if the request
  /// failed.
  std::optional<Event> next(std::chrono::milliseconds wait);

  /// Whether no more events will come, because `Finished` has been read or the request's error has been thrown.
  [[nodiscard]] bool done() const;

  /// Waits for `Finished`, and folds the events that `next` has not taken.
  Reply collect();

  /// Ends the request after the forward pass that is running. `Finished` still comes.
  void cancel();

 private:
  friend class Engine;
  explicit Stream(std::shared_ptr<Channel> channel);

  std::shared_ptr<Channel> channel_;
};

/// A loaded model and the thread that runs it. Thread-safe; requests start in arrival order.
class Engine {
 public:
  /// Loads `model`, a checkpoint's folder or a GGUF file. Throws `Error`: checkpoint, device or invalid.
  explicit Engine(const std::filesystem::path& model, const EngineOptions& options = {});
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  /// Cancels every unfinished request.
  ~Engine();

  /// Checks and queues a request. Throws `Error`: invalid, image, too_long, too_large, busy, or device once it has
  /// `failed`.
  [[nodiscard]] Stream submit(const Request& request);

  /// Several replies to one request, which take one place in the queue. Reply `i` has the request's seed plus `i`. A
  /// free slot goes to the request that has the fewest replies running.
  [[nodiscard]] std::vector<Stream> submit(const Request& request, int replies);

  /// The ids that the model would read.
  [[nodiscard]] Tokens prompt_tokens(const Request& request) const;

  /// Without `<bos>`. With `markers`, those in the text are special tokens.
  [[nodiscard]] Tokens tokenize(std::string_view text, bool markers) const;
  /// Markers give their own text.
  [[nodiscard]] std::string detokenize(const Tokens& tokens) const;
  /// One token's bytes, which may be part of a character.
  [[nodiscard]] std::string token_bytes(Token token) const;

  [[nodiscard]] Load load() const;
  [[nodiscard]] int context_tokens() const;
  [[nodiscard]] std::string device_name() const;
  [[nodiscard]] int offloaded_layers() const;
  /// Whether the device has had an error that only a new process can clear.
  [[nodiscard]] bool failed() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fresco
