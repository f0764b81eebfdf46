#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fresco/error.h"
#include "fresco/events.h"
#include "fresco/options.h"
#include "fresco/request.h"

namespace fresco {

[[nodiscard]] std::string_view version();

/// Returns the cause and the remedy, in one line, if the device `auto` falls back to the CPU although the machine has
/// a GPU. The library prints nothing, so a program should show this to its user.
[[nodiscard]] std::optional<std::string> why_no_card(const EngineOptions& options);

struct Load {
  int running = 0;
  int waiting = 0;
};

/// What a program may want to tell its users about the loaded model.
struct ModelInfo {
  Mode mode = Mode::diffusion;  ///< How it writes unless a request says. Gemma 4 is only autoregressive.
  bool has_vision = false;
  std::string layout;        ///< The checkpoint's, for people to read.
  std::string quantization;  ///< What `EngineOptions::quantize` made of it, such as "int4", or empty.
  std::size_t weight_bytes = 0;
  std::size_t card_weight_bytes = 0;  ///< The part of `weight_bytes` that is on cards.
};

class Channel;

/// The events of one request, in order. Destroying the stream cancels the request.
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

  /// Waits for `Finished`, and gathers the events that `next` has not taken into one `Reply`.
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
  /// The same for a program that makes just this request. Unless `options` set the context, it is no longer than the
  /// request needs.
  Engine(const std::filesystem::path& model, const EngineOptions& options, const Request& only_request);
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  /// Cancels every unfinished request.
  ~Engine();

  /// Checks and queues a request. Throws an `Error` of the kind invalid, image, too_long, too_large or busy, or of the
  /// kind device once `failed()` is true.
  [[nodiscard]] Stream submit(const Request& request);

  /// Asks for several replies to one request, which together take one place in the queue. Reply `i` has the request's
  /// seed plus `i`. A free slot goes to the request that has the fewest replies running.
  [[nodiscard]] std::vector<Stream> submit(const Request& request, int replies);

  /// The same for several requests, which all take one place. Either all are queued or none is. The streams are in the
  /// order of the requests, with `replies` for each.
  [[nodiscard]] std::vector<Stream> submit(std::span<const Request> requests, int replies);

  /// Returns the token ids of the request's prompt, as the model would read them.
  [[nodiscard]] Tokens prompt_tokens(const Request& request) const;

  /// Tokenizes `text` without adding `<bos>`. If `markers` is true, markers such as `<|turn>` become special tokens.
  [[nodiscard]] Tokens tokenize(std::string_view text, bool markers) const;
  /// Turns tokens into text. A special token becomes the text of its marker.
  [[nodiscard]] std::string detokenize(const Tokens& tokens) const;
  /// One token's bytes, which may be part of a character.
  [[nodiscard]] std::string token_bytes(Token token) const;

  /// What the checkpoint asks for and fresco does not do, one line each. A program should show these to its user.
  [[nodiscard]] std::vector<std::string> warnings() const;

  [[nodiscard]] ModelInfo model_info() const;
  [[nodiscard]] Load load() const;
  [[nodiscard]] int context_tokens() const;
  [[nodiscard]] std::string device_name() const;
  /// How many layers' worth of experts are in host RAM, rounded up.
  [[nodiscard]] int offloaded_layers() const;
  /// Whether the device has had an error that only a new process can clear.
  [[nodiscard]] bool failed() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fresco
