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

#include "fresco/error.h"
#include "fresco/events.h"

namespace fresco {

/// Carries one request's events from the engine's thread to its `Stream`, and a cancellation back.
class Channel {
 public:
  /// Work on an event that is left to the reader's thread, so that it does not delay the next pass.
  using Completion = std::function<void(Event&)>;

  /// `borrowed` is what completions refer to: a stream may outlive its engine.
  explicit Channel(std::shared_ptr<const void> borrowed = {}) : borrowed_(std::move(borrowed)) {}

  void send(Event event, Completion complete = {});
  /// The reader gets an `Error` of its own, once it has had the events before it.
  void fail(const std::exception& error);

  std::optional<Event> receive(std::chrono::milliseconds wait);
  /// What ended the request, once it has been received.
  [[nodiscard]] std::optional<Finished> finished();

  void cancel() { cancelled_ = true; }
  [[nodiscard]] bool cancelled() const { return cancelled_; }
  [[nodiscard]] bool ended() const { return ended_; }
  /// Whether the request still needs the engine.
  [[nodiscard]] bool live() const { return !cancelled_ && !ended_; }

 private:
  std::shared_ptr<const void> borrowed_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<Event, Completion>> events_;
  std::optional<std::pair<ErrorKind, std::string>> error_;
  std::optional<Finished> finished_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> ended_ = false;
};

}  // namespace fresco
