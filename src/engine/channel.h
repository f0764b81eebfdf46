#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "base/memory_lease.h"
#include "fresco/error.h"
#include "fresco/events.h"

namespace fresco {

/// Carries one reply's events from the engine's thread to its `Stream`, and a cancellation back. Ending a channel
/// cannot fail for lack of memory, so a reader is never left waiting.
class Channel {
 public:
  /// Work on an event that is left to the reader's thread, so that it does not delay the next pass.
  using Completion = std::function<void(Event&)>;

  /// `borrowed` keeps alive what completions refer to, since a stream may outlive its engine. `memory` is charged for
  /// the events that have not been read.
  explicit Channel(std::shared_ptr<const void> borrowed = {}, std::shared_ptr<MemoryMeter> memory = {})
      : borrowed_(std::move(borrowed)), memory_(std::move(memory)) {}

  /// Throws if there is no memory for the event.
  void send(Event event, Completion complete = {});
  void finish(Finished finished) noexcept;
  /// Ends the reply with an error. The reader first gets the events that were already sent, and then its own `Error`.
  void fail(const std::exception& error) noexcept;

  std::optional<Event> receive(std::chrono::milliseconds wait);
  /// Returns the `Finished` event once the reader has received it.
  [[nodiscard]] std::optional<Finished> finished();
  /// Whether the reader has had `Finished` or the error.
  [[nodiscard]] bool drained() const { return drained_; }

  void cancel() { cancelled_ = true; }
  [[nodiscard]] bool cancelled() const { return cancelled_; }
  [[nodiscard]] bool ended() const { return ended_; }
  /// Whether the request still needs the engine.
  [[nodiscard]] bool live() const { return !cancelled_ && !ended_; }

 private:
  struct Unread {
    Event event;
    Completion complete;
    MemoryLease memory;
  };

  std::shared_ptr<const void> borrowed_;
  std::shared_ptr<MemoryMeter> memory_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Unread> events_;
  std::optional<Finished> finished_;
  std::optional<ErrorKind> error_kind_;
  std::string error_message_;  // empty if memory ran out
  std::atomic<bool> drained_ = false;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> ended_ = false;
};

}  // namespace fresco
